title: Counting
description: The bus, with a handler that counts words.
plugins:
  bus: true
  word-count: true
