"""python -m blog.fill POSTS writes that many posts, and signs in a reader for each."""

import hashlib
import random
import sys

import django

django.setup()  # before any model is imported

from django.conf import settings
from django.contrib import auth
from django.contrib.sessions.backends.cache import SessionStore
from django.db import transaction
from django.utils import lorem_ipsum

from blog.models import Category, Comment, Post, Profile, User

AUTHORS = 20
CATEGORIES = 8


def add_user(name: str) -> User:
    user = User.objects.create_user(name)
    Profile.objects.create(user=user, about=lorem_ipsum.sentence())
    return user


def sign_in(user: User, page: int) -> None:
    """Stores what a login would, under the id that ../../django.go sends as the cookie."""
    session = SessionStore(hashlib.sha256(str(page).encode()).hexdigest()[:32])
    session.save(must_create=True)
    session[auth.SESSION_KEY] = str(user.pk)
    session[auth.BACKEND_SESSION_KEY] = settings.AUTHENTICATION_BACKENDS[0]
    session[auth.HASH_SESSION_KEY] = user.get_session_auth_hash()
    session.save()


@transaction.atomic
def fill(posts: int) -> None:
    authors = [add_user(f"author{i}") for i in range(AUTHORS)]
    categories = [Category.objects.create(name=f"Topic {i}") for i in range(CATEGORIES)]

    # Shuffled, so that a reader's id does not follow from the post's.
    for page in random.sample(range(posts), posts):
        sign_in(add_user(f"reader{page}"), page)

    for page in range(posts):
        post = Post.objects.create(
            author=random.choice(authors),
            category=random.choice(categories),
            title=f"This is page {page} of the benchmark.",
            text="\n\n".join(lorem_ipsum.paragraphs(5)),
        )
        for _ in range(random.randrange(6)):
            Comment.objects.create(post=post, author=random.choice(authors), text=lorem_ipsum.sentence())


random.seed(1)
fill(int(sys.argv[1]))
