# From the repository's root: docker build -f agent/Dockerfile -t localhost/berth-agent:dev .
FROM golang:1.26 AS build
COPY . /src
WORKDIR /src/agent
RUN CGO_ENABLED=0 go build -trimpath -ldflags '-s -w' -o /berth-agent ./cmd/berth-agent
RUN CGO_ENABLED=0 go -C .. build -trimpath -ldflags '-s -w' -o /berth ./cmd/berth

FROM scratch
COPY --from=build /berth-agent /berth-agent
COPY --from=build /berth /usr/bin/berth
ENTRYPOINT ["/berth-agent"]
