"""redis-py works through the proxy as it does on Redis."""

from concurrent.futures import ThreadPoolExecutor

import redis

from support import PATIENCE, ProxyTest


class RedisPy(ProxyTest):
    def test_repeated_reads_are_hits(self):
        r = self.client
        r.set("string", b"\x00\xff\r\n")
        r.hset("hash", mapping={"a": 1, "b": 2})
        r.zadd("zset", {"a": 1.5, "b": 2})
        r.sadd("set", "a", "b")
        self.assert_cached(lambda: r.get("string"), b"\x00\xff\r\n")
        self.assert_cached(lambda: r.mget("string", "absent"), [b"\x00\xff\r\n", None])
        self.assert_cached(lambda: r.hgetall("hash"), {b"a": b"1", b"b": b"2"})
        self.assert_cached(lambda: r.zrange("zset", 0, -1, withscores=True), [(b"a", 1.5), (b"b", 2)])
        self.assert_cached(lambda: r.smembers("set"), {b"a", b"b"})

    def test_a_write_around_the_proxy_replaces_a_cached_value(self):
        self.client.set("key", "old")
        self.assert_cached(lambda: self.client.get("key"), b"old")
        self.direct.set("key", "new")
        self.until(lambda: self.client.get("key") == b"new", "the write shows")

    def test_a_pipeline_reads_its_own_writes(self):
        for transaction in (False, True):
            with self.subTest(transaction=transaction):
                self.client.set("n", 0)
                self.assert_cached(lambda: self.client.get("n"), b"0")
                pipe, expected = self.client.pipeline(transaction=transaction), []
                for n in range(1, 501):
                    pipe.incr("n").get("n")
                    expected += [n, b"%d" % n]
                self.assertEqual(pipe.execute(), expected)

    def test_an_error_keeps_its_place_in_a_pipeline(self):
        pipe = self.client.pipeline(transaction=False).set("key", "v").hgetall("key").get("key")
        written, error, value = pipe.execute(raise_on_error=False)
        self.assertEqual((written, value), (True, b"v"))
        self.assertIn("WRONGTYPE", str(error))

    def test_watch_aborts_when_the_key_changes(self):
        with self.client.pipeline() as pipe:
            pipe.watch("key")
            self.client.set("key", "theirs")
            pipe.multi()
            pipe.set("key", "mine")
            self.assertRaises(redis.WatchError, pipe.execute)
        self.assertEqual(self.client.get("key"), b"theirs")

    def test_watch_loses_no_increment(self):
        def increment(pipe):
            n = int(pipe.get("n"))
            pipe.multi()
            pipe.set("n", n + 1)

        self.assert_counts(lambda: self.client.transaction(increment, "n"))

    def test_a_lock_loses_no_increment(self):
        def increment():
            with self.client.lock("lock", timeout=PATIENCE, sleep=0.001):
                self.client.set("n", int(self.client.get("n")) + 1)

        self.assert_counts(increment)

    def assert_counts(self, increment):
        self.client.set("n", 0)
        self.assert_cached(lambda: self.client.get("n"), b"0")
        with ThreadPoolExecutor(4) as pool:
            for future in [pool.submit(increment) for _ in range(200)]:
                future.result()
        self.assertEqual(self.direct.get("n"), b"200")

    def test_a_script_is_reloaded_and_its_undeclared_write_is_seen(self):
        script = self.client.register_script("return redis.call('INCR', ARGV[1])")
        self.client.set("n", 0)
        for n in range(2):
            self.assert_cached(lambda: self.client.get("n"), b"%d" % n)
            self.client.script_flush()
            self.assertEqual(script(args=["n"]), n + 1)
            self.assertEqual(self.client.get("n"), b"%d" % (n + 1))

    def test_a_subscriber_gets_messages_and_sees_the_write_before_them(self):
        self.assert_cached(lambda: self.client.get("key"), None)
        with self.client.pubsub() as pubsub:

            def receive():
                message = pubsub.get_message(timeout=PATIENCE)
                return message["type"], message["data"]

            pubsub.subscribe("news")
            pubsub.psubscribe("n*")
            self.assertEqual([receive(), receive()], [("subscribe", 1), ("psubscribe", 2)])
            self.direct.set("key", "new")
            self.assertEqual(self.direct.publish("news", "changed"), 2)
            self.assertEqual([receive(), receive()], [("message", b"changed"), ("pmessage", b"changed")])
            self.assertEqual(self.client.get("key"), b"new")

    def test_a_blocking_pop_waits_for_a_push_or_its_timeout(self):
        self.assertIsNone(self.client.blpop("list", 0.01))
        with ThreadPoolExecutor(1) as pool:
            popped = pool.submit(self.client.blpop, "list", PATIENCE)
            self.until_blocked(1)
            self.client.rpush("list", "job")
            self.assertEqual(popped.result(), (b"list", b"job"))

    def test_a_client_that_leaves_while_blocked_takes_nothing(self):
        connection = self.connect().connection_pool.get_connection("BLPOP")
        connection.send_command("BLPOP", "list", 0)
        self.until_blocked(1)
        connection.disconnect()
        self.until_blocked(0)
        self.client.rpush("list", "job")
        self.assertEqual(self.client.lrange("list", 0, -1), [b"job"])
