"""The blog's tables."""

from django.contrib.auth.models import User
from django.db import models


class Profile(models.Model):
    user = models.OneToOneField(User, models.CASCADE, primary_key=True)
    about = models.TextField()


class Category(models.Model):
    name = models.TextField()


class Post(models.Model):
    author = models.ForeignKey(User, models.CASCADE)
    category = models.ForeignKey(Category, models.CASCADE)
    title = models.TextField()
    text = models.TextField()


class Comment(models.Model):
    post = models.ForeignKey(Post, models.CASCADE, related_name="comments")
    author = models.ForeignKey(User, models.CASCADE)
    text = models.TextField()
