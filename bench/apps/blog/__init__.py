"""A small blog that caches as Django's manual suggests: objects by id, template fragments and sessions."""
