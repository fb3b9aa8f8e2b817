# From the top of the checkout: docker build -f scripts/package/Dockerfile -t minium .
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked --workspace && strip target/release/minium target/release/minium-loadgen

FROM debian:bookworm-slim
COPY --from=build /source/target/release/minium /source/target/release/minium-loadgen /usr/local/bin/
RUN ln -s minium /usr/local/bin/minium-sentinel
RUN useradd --system --user-group minium && install -d -o minium -g minium /data
USER minium
WORKDIR /data
VOLUME /data
EXPOSE 6379 26379
ENTRYPOINT ["minium"]
