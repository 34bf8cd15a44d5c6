"""Reads objects through the cache, under keys such as post:37."""

from django.contrib.auth.backends import ModelBackend
from django.contrib.auth.models import User
from django.core.cache import cache
from django.db.models import Model


def by_id[M: Model](model: type[M], pk: int) -> M:
    return cache.get_or_set(f"{model._meta.model_name}:{pk}", lambda: model.objects.get(pk=pk))


class Backend(ModelBackend):
    """Spares each request the query for the user who is signed in."""

    def get_user(self, user_id: int) -> User:
        return by_id(User, user_id)
