# From the repository's root: docker build -f scheduler/Dockerfile -t localhost/berth-scheduler:dev .
FROM golang:1.26 AS build
COPY . /src
RUN make -C /src build-scheduler

FROM scratch
COPY --from=build /src/bin/berth-scheduler /berth-scheduler
ENTRYPOINT ["/berth-scheduler"]
