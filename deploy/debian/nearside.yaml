# /usr/share/doc/nearside/configs/annotated.yaml explains every key.
# Keep passwords out of this file: write ${NAME} here, and NAME=value in
# /etc/default/nearside, which only root needs to read.
listen: 127.0.0.1:6380
upstream:
  url: redis://127.0.0.1:6379
cache:
  maxmemory: 256mb
# admin:
#   listen: 127.0.0.1:9380
