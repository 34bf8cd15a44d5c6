"""RQ's worker runs in a process of its own, as `rq worker` does in production."""

import operator
import subprocess
import sys

from rq import Queue, Worker
from rq.command import send_shutdown_command

from support import HOST, PATIENCE, PROXY_PORT, ProxyTest


class RQ(ProxyTest):
    def setUp(self):
        super().setUp()
        self.queue = Queue(connection=self.client)
        self.worker = subprocess.Popen(
            [sys.executable, "-c", "from rq.cli import main; main()", "worker"]
            + ["--url", f"redis://{HOST}:{PROXY_PORT}", "--name", "tester"],
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        self.addCleanup(self.worker.wait)
        self.addCleanup(self.worker.kill)
        self.until_blocked(1)

    def test_a_worker_runs_jobs_and_their_dependents(self):
        jobs = [self.queue.enqueue(operator.mul, n, n) for n in range(5)]
        last = self.queue.enqueue(operator.add, 1, 2, depends_on=jobs)
        self.until(lambda: last.is_finished, "the last job has run")
        self.assertEqual([job.return_value() for job in jobs + [last]], [0, 1, 4, 9, 16, 3])
        self.assert_cached(last.get_status, "finished")

    def test_a_failed_job_is_recorded(self):
        job = self.queue.enqueue(operator.truediv, 1, 0)
        self.until(lambda: job in self.queue.failed_job_registry, "the job has failed")
        self.assertEqual(job.get_status(), "failed")

    def test_a_worker_finds_its_named_connection(self):
        (worker,) = Worker.all(connection=self.client)
        # RQ takes the address from its own line in CLIENT LIST, or says "unknown".
        self.assertRegex(worker.ip_address, r"^127\.0\.0\.1:\d+$")
        self.assertEqual([c["name"] for c in self.client.client_list()].count("tester"), 1)

    def test_a_worker_obeys_a_published_command(self):
        self.until(lambda: self.client.pubsub_channels("rq:pubsub:tester"), "the worker has subscribed")
        send_shutdown_command(self.client, "tester")
        self.assertEqual(self.worker.wait(PATIENCE), 0)
        self.assertEqual(Worker.all(connection=self.client), [])
