extends: coding
title: Code mode
description: The coding tools, and a lasting Python kernel whose cells can call them in loops.
plugins:
  kernel: true
