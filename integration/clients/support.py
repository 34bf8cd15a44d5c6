"""What the Python tests share. scripts/test-clients.sh starts the servers."""

import os
import time
import unittest

import redis

HOST = "127.0.0.1"
PROXY_PORT = int(os.environ["PROXY_PORT"])
SERVER_PORT = int(os.environ["SERVER_PORT"])
PATIENCE = 10  # seconds


class ProxyTest(unittest.TestCase):
    """Starts empty, with `client` on the proxy and `direct` on the server."""

    def setUp(self):
        self.client = self.connect()
        self.direct = self.connect(SERVER_PORT)
        self.client.flushall()

    def connect(self, port=PROXY_PORT):
        client = redis.Redis(host=HOST, port=port)
        self.addCleanup(client.connection_pool.disconnect)
        return client

    def hits(self):
        lines = self.client.execute_command("NEARSIDE", "INFO").decode().splitlines()
        return int(dict(line.split(":", 1) for line in lines)["hits"])

    def until(self, condition, what):
        deadline = time.monotonic() + PATIENCE
        while not (result := condition()):
            self.assertLess(time.monotonic(), deadline, f"waiting until {what}")
            time.sleep(0.005)
        return result

    def until_blocked(self, count):
        self.until(
            lambda: self.direct.info("clients")["blocked_clients"] == count,
            f"{count} clients are blocked",
        )

    def assert_cached(self, read, expected):
        """Repeats a read, which must always be right, until it is a hit."""

        def is_hit():
            before = self.hits()
            self.assertEqual(read(), expected)
            return self.hits() > before

        self.until(is_hit, "the read is a hit")
