FROM rust:1.100-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked

FROM debian:bookworm-slim
COPY --from=build /source/target/release/gantry /usr/local/bin/gantry
RUN install --directory --owner=65532 --group=65532 /data
USER 65532:65532
# The store has a directory of its own, so that a volume's root may hold a secret or lost+found.
ENV GANTRY_DATA_DIR=/data/store GANTRY_LISTEN=0.0.0.0 GANTRY_REQUIRE_ADVERTISE=true
VOLUME /data
# The name server, the console, gRPC, and each broker name with its VIP channel.
EXPOSE 9876 9877 8081 10909 10911 10919 10921 10929 10931
ENTRYPOINT ["gantry"]
CMD ["serve"]
