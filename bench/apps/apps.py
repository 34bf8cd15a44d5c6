"""python apps.py NAME PASSWORD ADDRESS; ../libraries.go says what it reads and prints."""

import asyncio
import contextlib
import contextvars
import multiprocessing
import sys
import time

name, password, address = sys.argv[1:]
url = f"redis://:{password}@{address}/1"
value = b"v" * 100
urlpatterns = []  # Django looks for it in this module


def django_view():
    import django
    from django.conf import settings
    from django.core.cache import cache
    from django.http import HttpResponse
    from django.urls import path

    settings.configure(
        ROOT_URLCONF=__name__,
        ALLOWED_HOSTS=["*"],
        CACHES={"default": {"BACKEND": "django.core.cache.backends.redis.RedisCache", "LOCATION": url}},
    )
    django.setup()
    keys = ["menu", "flags", "prices"]
    cache.set_many(dict.fromkeys(keys, value))
    urlpatterns.append(path("", lambda _: HttpResponse(b"".join(cache.get(key) for key in keys))))
    return value * len(keys)


def django_asgi():
    page = django_view()
    from django.core.asgi import get_asgi_application

    application = get_asgi_application()

    async def request():
        received, sent = asyncio.Queue(), []
        received.put_nowait({"type": "http.request"})

        async def send(message):
            sent.append(message.get("body", b""))

        await application({"type": "http", "method": "GET", "path": "/"}, received.get, send)
        return b"".join(sent) == page

    # A server gives each request a context of its own.
    with asyncio.Runner() as runner:
        yield lambda: runner.run(request(), context=contextvars.Context())


def django_wsgi():
    page = django_view()
    from django.test import Client

    client = Client()
    yield lambda: client.get("/").content == page


def pipeline():
    import redis

    client = redis.Redis.from_url(url)

    def request():
        reads = client.pipeline()
        for i in range(5):
            reads.get(f"cache:{i}")
        return reads.execute() == [value] * 5

    yield request


def hot_key():
    import redis

    client = redis.Redis.from_url(url)
    yield lambda: client.get("cache:0") == value


def celery_task():
    import celery

    app = celery.Celery(broker=url, backend=url)

    @app.task(name="add")
    def add(a, b):
        return a + b

    options = "--quiet worker --pool solo --without-gossip --without-mingle --without-heartbeat"
    worker = multiprocessing.get_context("fork").Process(target=app.worker_main, args=[options.split()])
    worker.start()
    try:
        yield lambda: add.delay(2, 3).get(timeout=60) == 5
    finally:
        worker.kill()


with contextlib.contextmanager(globals()[name])() as request:
    for _ in sys.stdin:
        start = time.perf_counter()
        if not request():
            sys.exit("a wrong reply")
        print((time.perf_counter() - start) * 1e6, flush=True)
