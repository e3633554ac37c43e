// The OpenAI Agents SDK's adapter for E2B, against a running service. No model is involved.
import assert from "node:assert/strict";
import { after, before, test } from "node:test";

import { setTracingDisabled } from "@openai/agents";
import { Manifest } from "@openai/agents/sandbox";
import { E2BSandboxClient } from "@openai/agents-extensions/sandbox/e2b";

// Traces would be sent to OpenAI.
setTracingDisabled(true);

const HOUR = 3_600_000;
const client = new E2BSandboxClient({
  timeout: HOUR / 1000,
  requestTimeoutMs: HOUR,
  pauseOnExit: true,
  env: { GREETING: "hello" },
});
let session;

before(async () => {
  const entries = { "notes/task.txt": { type: "file", content: "one\n" } };
  session = await client.create(new Manifest({ entries }));
});
after(() => session.sandbox.kill());

test("runs a command among the manifest's files", async () => {
  const cmd = "pwd; cat notes/task.txt; echo $GREETING; exit 4";
  const result = await session.execCommand({ cmd });
  assert.match(result, /exited with code 4/);
  assert.match(result, /\/workspace\none\nhello\n/);
});

test("applies a patch", async () => {
  const patch = { type: "update_file", path: "notes/task.txt", diff: "@@\n-one\n+two\n" };
  await session.createEditor().updateFile(patch);
  assert.equal(await session.sandbox.files.read("/workspace/notes/task.txt"), "two\n");
});

test("types into a terminal", async () => {
  const cmd = 'read -r word; echo "<$word$word>"';
  const opened = await session.execCommand({ cmd, tty: true, yieldTimeMs: 250 });
  const sessionId = Number(/session ID (\d+)/.exec(opened)[1]);
  let screen = await session.writeStdin({ sessionId, chars: "ab\n", yieldTimeMs: 250 });
  while (!screen.includes("<abab>"))
    screen += await session.writeStdin({ sessionId, chars: "", yieldTimeMs: 250 });
});

test("pauses on closing, and resumes", async () => {
  const { sandboxId } = session.state;
  await session.sandbox.files.write("/workspace/kept", "still here");
  await session.close();
  assert.equal((await session.sandbox.getInfo()).state, "paused");
  session = await client.resume(session.state);
  assert.equal(session.state.sandboxId, sandboxId);
  assert.equal(Buffer.from(await session.readFile({ path: "kept" })).toString(), "still here");
});
