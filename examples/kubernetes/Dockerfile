# From the repository's root: docker build -f examples/kubernetes/Dockerfile -t onmessage-example:1 .
FROM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
RUN CGO_ENABLED=0 go build -trimpath -ldflags=-s -o /out/worker ./examples/kubernetes \
 && CGO_ENABLED=0 go build -trimpath -ldflags=-s -o /out/onmessage ./cmd/onmessage

# Time zones are built in. The certificates are for rediss:// and for OTLP over TLS.
FROM scratch
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /out/ /usr/local/bin/
ENV PATH=/usr/local/bin
USER 65532:65532
ENTRYPOINT ["worker"]
