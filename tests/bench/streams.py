"""How fast bytes leave a guest by stdout, and leave and enter it through the egress proxy."""

import contextlib
import hashlib
import http.server
import random
import threading

from product import interleave, require
from results import measurement

MEBIBYTES = 64
# The copies of each byte are counted from the code. docs/internals/benchmarks.md lists them.
STDOUT, UPLOAD, DOWNLOAD = "stdout, 10 copies", "egress up, 7 copies", "egress down, 7 copies"


class Handler(http.server.BaseHTTPRequestHandler):
    # Or a short answer would wait for a delayed acknowledgement.
    disable_nagle_algorithm = True

    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Length", len(self.server.data))
        self.end_headers()
        self.wfile.write(self.server.data)

    def do_PUT(self):
        self.server.token = self.headers["Authorization"]
        self.server.received.append(self.rfile.read(int(self.headers["Content-Length"])))
        self.send_response(204)
        self.end_headers()

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def serving(data, tls=None):
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        server.data, server.received = data, []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def measure(cordon, plan):
    mebibytes = plan.size(MEBIBYTES)
    data = random.Random(1).randbytes(1 << 20) * mebibytes
    with serving(data) as server:
        address = f"host.cordon.internal:{server.server_port}"
        sandbox = cordon("create", "--allow", address)
        curl = f"curl -fsS -H Expect: -w '%{{time_total}}' http://{address}/data"
        cordon.shell(sandbox, f"{curl} -o /dev/shm/data")
        checksum = cordon.shell(sandbox, "md5sum /dev/shm/data").split()[0]
        require(checksum == hashlib.md5(data).hexdigest(), "the guest received other bytes")

        def print_out():
            milliseconds, output = cordon.time("exec", sandbox, "--", "cat", "/dev/shm/data")
            require(output == data, "other bytes came out of stdout")
            return mebibytes / (milliseconds / 1000)

        def upload():
            seconds = cordon.shell(sandbox, f"{curl} -T /dev/shm/data")
            require(server.received.pop() == data, "the server received other bytes")
            return mebibytes / float(seconds)

        def download():
            check = "cmp /dev/shm/data /dev/shm/again; rm /dev/shm/again"
            return mebibytes / float(cordon.shell(sandbox, f"{curl} -o /dev/shm/again; {check}"))

        contenders = {STDOUT: print_out, UPLOAD: upload, DOWNLOAD: download}
        samples = interleave(contenders, plan.rounds(3, 15))
    yield measurement(f"A stream of {mebibytes} MiB", "MiB/s", samples)
