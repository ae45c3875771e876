extends: coding
title: Assistant
description: The coding tools, with subagents, teams, history, skills, workflows and schedules.
plugins:
  subagents: true
  teams: true
  history: true
  skills: true
  workflows: true
  schedules: true
