FROM --platform=$BUILDPLATFORM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG TARGETOS TARGETARCH
ARG VERSION=dev
RUN CGO_ENABLED=0 GOOS=$TARGETOS GOARCH=$TARGETARCH \
    go build -trimpath -ldflags "-s -w -X main.version=$VERSION" -o /out/nearside ./cmd/nearside

FROM scratch
# For rediss:// upstreams whose certificate comes from a public authority.
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /out/nearside /usr/bin/nearside
COPY deploy/docker/image.yaml /etc/nearside/nearside.yaml
USER 65532:65532
EXPOSE 6380
ENTRYPOINT ["/usr/bin/nearside"]
CMD ["--config", "/etc/nearside/nearside.yaml"]
