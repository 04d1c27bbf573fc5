# The broker and the operator, as static binaries with nothing around them.

FROM docker.io/library/rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN folder="$(tests/build-static)" && mkdir /out && cp "$folder/moorline" "$folder/moorline-operator" /out/ \
    && deploy/notices.py >/out/THIRD-PARTY-NOTICES

# `--build-context binaries=FOLDER` takes ready binaries and their notices instead, and needs no base image.
FROM scratch AS binaries
COPY --from=build /out/ /

FROM scratch
LABEL org.opencontainers.image.title="Moorline" \
      org.opencontainers.image.description="An AMQP broker and its Kubernetes operator" \
      org.opencontainers.image.licenses="Apache-2.0 AND LGPL-2.1-or-later AND LicenseRef-THIRD-PARTY-NOTICES"
COPY --from=binaries /moorline /moorline-operator /usr/local/bin/
COPY --from=binaries /THIRD-PARTY-NOTICES /
COPY LICENSE /
USER 65532:65532
EXPOSE 5671 5672 7672 8671 8672 8673 8674
ENTRYPOINT ["/usr/local/bin/moorline"]
CMD ["--help"]
