# From the top of the repository: docker build --file deploy/Dockerfile --tag keln .

FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked --bin keln && mkdir /state

# This image has the C library, the root certificates and no shell.
FROM gcr.io/distroless/cc-debian12:nonroot
COPY --from=build /source/target/release/keln /usr/local/bin/keln
COPY --from=build --chown=65532:65532 /state /var/lib/keln
USER 65532:65532
WORKDIR /var/lib/keln
VOLUME /var/lib/keln
EXPOSE 8080 8081
ENTRYPOINT ["/usr/local/bin/keln"]
CMD ["serve", "--config", "/etc/keln/keln.toml", "--listen", "0.0.0.0:8080"]
