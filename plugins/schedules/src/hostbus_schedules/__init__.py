"""Schedules: calls that `hostbus serve` makes at cron times, once each."""

from .plugin import Schedules

__all__ = ["Schedules"]
