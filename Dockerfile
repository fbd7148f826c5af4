# sledd, gateway, sledctl and sledhook, static, with nothing else to run. See docs/compose.md.

# Any image with Go, gcc and sh. The build uses the module and build caches that it
# brings: scripts/base-image makes one with both.
ARG GO_IMAGE=golang:1.26

FROM ${GO_IMAGE} AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG VERSION
LABEL sledmesh.build=${VERSION}
RUN scripts/build /image/usr/local/bin \
    && mkdir -p /state/data /state/invite \
    && install -D -m 644 /etc/ssl/certs/ca-certificates.crt /image/etc/ssl/certs/ca-certificates.crt \
    && install -D -m 644 LICENSE /image/usr/share/doc/sledmesh/LICENSE

FROM scratch
COPY --from=build /image/ /
# A new volume takes the owner of the directory that it is mounted on.
COPY --from=build --chown=65532:65532 /state/ /
USER 65532:65532
ENV PATH=/usr/local/bin SLEDMESH_DATA=/data SLEDMESH_CLUSTER_HOST=0.0.0.0
VOLUME /data
CMD ["sledd"]
