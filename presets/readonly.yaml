extends: coding
title: Read-only
description: Reads, searches and runs commands, and changes nothing in the workspace.
plugins:
  sandbox: {mode: read-only}
tools:
  deny: [write, edit, undo_edit]
