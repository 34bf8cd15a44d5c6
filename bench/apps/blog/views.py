"""The blog's one kind of page."""

from django.core.cache import cache
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.urls import path

from blog.cached import by_id
from blog.models import Category, Post, Profile, User


def show_post(request: HttpRequest, pk: int) -> HttpResponse:
    reader_profile = by_id(Profile, request.user.pk)
    post = by_id(Post, pk)
    context = {
        "reader": request.user,
        "reader_profile": reader_profile,
        "post": post,
        "comment_count": cache.get_or_set(f"comment_count:{pk}", post.comments.count),
        "author": by_id(User, post.author_id),
        "author_profile": by_id(Profile, post.author_id),
        "category": by_id(Category, post.category_id),
        # These are lazy, so they query only when their fragment is not cached.
        "categories": Category.objects.all(),
        "latest": Post.objects.order_by("-pk")[:5],
    }
    return render(request, "post.html", context)


urlpatterns = [path("posts/<int:pk>/", show_post)]
