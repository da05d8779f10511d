# `carom serve` with its private Postgres. Everything that it keeps is in /data.
# This file has not been built or run by the project's tests.
FROM rust:1-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked --bin carom

FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates postgresql-15 \
    && rm -rf /var/lib/apt/lists/* \
    && install -d -o postgres -g postgres /data
COPY --from=build /source/target/release/carom /usr/local/bin/
USER postgres
ENV CAROM_DATA_DIR=/data CAROM_LISTEN=0.0.0.0:8080
VOLUME /data
EXPOSE 8080
ENTRYPOINT ["carom"]
CMD ["serve"]
