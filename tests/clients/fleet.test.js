// E2B's SDK against the proxy of two empty nodes, each with room for CAPACITY sandboxes. The tests
// run in order. WARMED is what the snapshot of their pools has in /tmp/warmed.
import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { get } from "node:http";
import { text } from "node:stream/consumers";
import { after, test } from "node:test";
import { Sandbox } from "e2b";
import WebSocket from "ws";

const { CAPACITY, E2B_API_KEY, E2B_API_URL, WARMED } = process.env;
const HOUR = 3_600_000;
const patient = { requestTimeoutMs: HOUR, timeoutMs: HOUR };
const NODES = ["one", "two"];

const output = async (sandbox, script) => (await sandbox.commands.run(script, patient)).stdout;
const nodeOf = (sandbox) => sandbox.sandboxId.replace(/^[a-z]+-[0-9a-f]{22}-/, "");
const identifiers = (sandboxes) => sandboxes.map((sandbox) => sandbox.sandboxId).sort();
const ask = (path, headers) =>
  fetch(E2B_API_URL + path, { headers: { "X-API-Key": E2B_API_KEY, ...headers } });

async function gather(pages) {
  const items = [];
  while (pages.hasNext) items.push(...(await pages.nextItems()));
  return items;
}

let all = [];
/** The first sandbox of each node, once the first test has made them. */
const pair = () => NODES.map((node) => all.find((sandbox) => nodeOf(sandbox) === node));
after(() => Promise.all(all.map((sandbox) => sandbox.kill(patient))));

test("creates fill both nodes from the one warm-up, and then are refused", async () => {
  const wanted = NODES.flatMap((node) => Array(Number(CAPACITY)).fill(node));
  all = await Promise.all(wanted.map(() => Sandbox.create(patient)));
  assert.deepEqual(all.map(nodeOf).sort(), wanted);
  await assert.rejects(Sandbox.create(patient), { statusCode: 503, message: /room/ });
  for (const sandbox of pair()) {
    const seen = await output(sandbox, "cat /tmp/warmed; hostname; pidof sleep | wc -w");
    assert.equal(seen, `${WARMED}\n${sandbox.sandboxId}\n1\n`);
  }
});

test("a list covers every node, in pages of any size, or only the one that is named", async () => {
  for (const limit of [1, 100])
    assert.deepEqual(identifiers(await gather(Sandbox.list({ limit }))), identifiers(all));
  const second = await gather(Sandbox.list({ headers: { "Cordon-Node": "two" } }));
  assert.deepEqual(second.map(nodeOf), Array(Number(CAPACITY)).fill("two"));
  const spare = all.filter((sandbox) => !pair().includes(sandbox));
  for (const { sandboxId } of spare) assert.equal(await Sandbox.kill(sandboxId, patient), true);
  assert.deepEqual(identifiers(await gather(Sandbox.list())), identifiers(pair()));
});

test("streams and files reach the owner", async () => {
  for (const sandbox of pair()) {
    let heard;
    const prompted = new Promise((resolve) => (heard = resolve));
    const options = { ...patient, background: true, stdin: true, onStdout: heard };
    const command = await sandbox.commands.run("echo name?; read -r name; echo $name", options);
    await prompted;
    await sandbox.commands.sendStdin(command.pid, "me\n", patient);
    assert.equal((await command.wait()).stdout, "name?\nme\n");

    const contents = randomBytes(100_000).toString("hex");
    await sandbox.files.write("file", contents, patient);
    const signed = await sandbox.downloadUrl("file");
    assert.match((await (await fetch(signed)).json()).message, /add &sandboxID=ID/);
    const routed = await fetch(`${signed}&sandboxID=${sandbox.sandboxId}`);
    assert.equal(await routed.text(), contents);
  }
});

// It answers a WebSocket's first message, of four bytes, and any other request with its name.
const WEB_SERVER = String.raw`
while read -r name value && [ -n "$value" ]; do
  case $name in [Ss]ec-[Ww]eb[Ss]ocket-[Kk]ey:) key=$(echo "$value" | tr -d '\r') ;; esac
done
[ -n "$key" ] || exec printf 'HTTP/1.0 200 OK\r\n\r\n%s' "$(hostname)"
accept=$(printf %s258EAFA5-E914-47DA-95CA-C5AB0DC85B11 "$key" | sha1sum | cut -c1-40 | xxd -r -p | base64)
printf 'HTTP/1.1 101 Yes\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n'
printf 'Sec-WebSocket-Accept: %s\r\n\r\n' "$accept"
head -c 10 >/dev/null
printf '\201\004pong'
cat >/dev/null`;

test("ports and WebSockets reach the owner by host name, whatever their path", async () => {
  for (const sandbox of pair()) {
    await sandbox.files.write("server.sh", WEB_SERVER, patient);
    await output(
      sandbox,
      `nc -ll -p 8000 -e sh server.sh >/dev/null 2>&1 &
       until grep -q :1F40 /proc/net/tcp*; do sleep 0.1; done`,
    );
    const headers = { Host: sandbox.getHost(8000) };
    for (const path of ["/healthz", "/v2/sandboxes"]) {
      const [response] = await once(get(E2B_API_URL + path, { headers }), "response");
      assert.equal(await text(response), sandbox.sandboxId);
    }
    const socket = new WebSocket(E2B_API_URL.replace("http", "ws"), { headers });
    await once(socket, "open");
    socket.send("ping");
    assert.equal(String((await once(socket, "message"))[0]), "pong");
    socket.terminate();
  }
});

test("forks, snapshots and pauses stay with their node", async () => {
  const snapshots = [];
  for (const sandbox of pair()) {
    const [fork] = await sandbox.fork(patient);
    assert.equal(nodeOf(fork), nodeOf(sandbox));
    await fork.kill(patient);
    const { snapshotId } = await sandbox.createSnapshot(patient);
    snapshots.push(snapshotId);
    // The variables make a body that is too long for the proxy to hold.
    const restored = await Sandbox.create(snapshotId, { ...patient, envs: { A: "a".repeat(99_000) } });
    assert.equal(nodeOf(restored), nodeOf(sandbox));
    await restored.kill(patient);
  }
  const listed = await gather(Sandbox.listSnapshots());
  assert.deepEqual(listed.map((snapshot) => snapshot.snapshotId), snapshots);
  for (const snapshotId of snapshots) assert.equal(await Sandbox.deleteSnapshot(snapshotId), true);

  await pair()[1].pause(patient);
  const resumed = await Sandbox.connect(pair()[1].sandboxId, patient);
  assert.equal(await output(resumed, "wc -c <file"), "200000\n");
});

test("what names no node, or a strange one, is told so", async () => {
  assert.equal(await Sandbox.kill("no-such-sandbox"), false);
  const stranger = pair()[0].sandboxId.replace(/one$/, "three");
  assert.equal((await ask(`/sandboxes/${stranger}`)).status, 503);
  assert.equal((await ask("/health", { "E2b-Sandbox-Id": stranger })).status, 502);
  for (const path of ["/sandboxes", "/sandboxes/metrics?sandbox_ids=a", "/cordon/v1/pools"]) {
    assert.match((await (await ask(path)).json()).message, /header Cordon-Node/);
    assert.equal((await ask(path, { "Cordon-Node": "one" })).status, 200);
  }
  assert.equal((await ask("/v2/sandboxes", { "X-API-Key": "e2b_00" })).status, 401);
});
