# From the repository's root: docker build -f agent/Dockerfile -t localhost/berth-agent:dev .
FROM golang:1.26 AS build
COPY . /src
WORKDIR /src/agent
RUN CGO_ENABLED=0 go build -trimpath -ldflags '-s -w' -o /berth-agent ./cmd/berth-agent

FROM scratch
COPY --from=build /berth-agent /berth-agent
ENTRYPOINT ["/berth-agent"]
