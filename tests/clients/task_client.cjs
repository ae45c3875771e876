// Calls a tool as a task with the TypeScript SDK, and prints each message. CommonJS, so that NODE_PATH finds the SDK.
const { Client } = require("@modelcontextprotocol/sdk/client/index.js");
const { StreamableHTTPClientTransport } = require("@modelcontextprotocol/sdk/client/streamableHttp.js");

async function main(url, token) {
  const client = new Client({ name: "test", version: "1" });
  const requestInit = { headers: { authorization: `Bearer ${token}` } };
  await client.connect(new StreamableHTTPClientTransport(new URL(url), { requestInit }));
  await client.listTools();
  for await (const message of client.experimental.tasks.callToolStream({ name: "test_tool_with_progress" })) {
    console.log(JSON.stringify(message));
  }
  await client.close();
}

main(...process.argv.slice(2));
