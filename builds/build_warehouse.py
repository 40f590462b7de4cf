import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

from accel import UserError

description = "Stage a feed of made-up earthquakes, archive it and sum it up. `-f tomorrow` moves the feed on."

# Fixed, because a feed at another address is another feed.
PORT = 8642

SUMMARY = """
    SELECT region, count(*) AS quakes, max(mag) AS strongest
    FROM earthquake GROUP BY region ORDER BY region
"""


def main(urd):
    day = "tomorrow" if "tomorrow" in urd.flags else "today"
    with stand_in_feed(Path(urd.info.input_directory, "quakes", f"{day}.csv")) as url:
        staged = urd.build("replicate", url=url, types={"time": "datetime", "mag": "float64"})
    urd.publish("staging.earthquake", staged)

    kept = urd.build("archive", source=staged, into=urd.table("archive.earthquake"), keys=["id"], strategy="overwrite")
    urd.publish("archive.earthquake", kept)

    summary = urd.build("sql", query=SUMMARY, inputs={"earthquake": kept})
    urd.publish("refined.regions", summary)


@contextmanager
def stand_in_feed(path):
    """Serves a file on this machine alone, so that the example needs no network."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            body = path.read_bytes()
            self.send_response(200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *arguments):
            pass

    try:
        server = HTTPServer(("127.0.0.1", PORT), Handler)
    except OSError as error:
        raise UserError(
            f"The example feed cannot be served on port {PORT}: {error.strerror}. Change PORT in {__file__}."
        ) from None
    with server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/earthquakes.csv"
        finally:
            server.shutdown()
