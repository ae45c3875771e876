title: 萧何 / Xiao He
description: The execution bus with its two trial handlers, and nothing that writes.
aliases: [execution-bus-test]
plugins:
  bus:
    concurrency: 2
    queue_limit: 32
    record_limit: 256
    result_bytes: 65536
    retention_seconds: 3600
  handler-test: true
  handler-read: true
  files: true
tools:
  allow: [execution_bus, test, host.read, read, "job_*"]
