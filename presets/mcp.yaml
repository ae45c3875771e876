title: MCP server
description: A sandboxed shell and the job tools, for an agent that brings its own file tools.
plugins:
  bus: true
  sandbox: {mode: workspace-write}
  shell: true
  policy: {default: allow}
  approvals: true
  mcp: true
tools:
  deny: [execution_bus]
