# The default target is the `taskbell` command; `--target example` is the worker in examples/.

# The slim image has the C compiler that SQLite, ring and aws-lc-sys need.
FROM rust:1.95-slim-bookworm AS build
WORKDIR /src
COPY . .
# The caches are not part of the layer, so the binaries are copied out of them.
RUN --mount=type=cache,target=/usr/local/cargo/registry,sharing=locked \
    --mount=type=cache,target=/src/target,sharing=locked \
    cargo build --release --locked -p taskbell-server -p taskbell-examples --bin taskbell --bin canary \
    && cp target/release/taskbell target/release/canary /usr/local/bin/ \
    && scripts/list-licenses >THIRD-PARTY-LICENSES

FROM debian:bookworm-slim AS runtime
# Certificates are for TLS to the services and to HTTP handlers; curl is for health checks.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates curl \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --create-home taskbell
USER 10001
WORKDIR /home/taskbell

FROM runtime AS example
COPY --from=build /usr/local/bin/canary /usr/local/bin/
ENTRYPOINT ["canary"]

FROM runtime AS taskbell
COPY --from=build /usr/local/bin/taskbell /usr/local/bin/
COPY --from=build /src/LICENSE-APACHE /src/LICENSE-MIT /src/THIRD-PARTY-LICENSES /usr/share/doc/taskbell/
EXPOSE 8420
ENTRYPOINT ["taskbell"]
CMD ["--help"]
