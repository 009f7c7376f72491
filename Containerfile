# tutti's image, for brokers, gateways and agents. See docs/helm.md.
ARG BASE=debian:12-slim

FROM $BASE AS build
WORKDIR /source
COPY scripts/packages scripts/
RUN scripts/packages build
COPY CMakeLists.txt LICENSE ./
COPY bench bench
COPY preload preload
COPY sdk sdk
COPY src src
ARG JOBS
RUN cmake -B /build -DCMAKE_BUILD_TYPE=Release -DCMAKE_C_FLAGS_RELEASE=-O2 \
    && cmake --build /build --target tutti --parallel "${JOBS:-$(nproc)}"

FROM $BASE
# tutti loads libcurl, libssl and libzmq on first use. The chart's scripts call curl and openssl.
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends \
        libuv1 libssl3 libsqlite3-0 libhwloc15 libyaml-0-2 libjansson4 libxxhash0 \
        libcurl4 libzmq5 ca-certificates curl openssl \
    && rm -rf /var/lib/apt/lists/* /var/cache/apt/* \
    && install -d -m 1777 /var/lib/tutti
COPY --from=build /build/tutti /usr/local/bin/tutti
COPY LICENSE /usr/local/share/doc/tutti/

# Any other UID will do: it needs no account, and makes this folder for itself.
USER 65532:65532
ENV TUTTI_STATE=/var/lib/tutti/state
EXPOSE 7400 7401
ENTRYPOINT ["tutti"]
CMD ["--help"]
