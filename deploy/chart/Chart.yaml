apiVersion: v2
name: berth
description: Exclusive CPUs, NUMA memory and devices for Kubernetes pods
type: application
# Raise both for each release. appVersion is the tag of the images.
version: 0.3.0
appVersion: 0.3.0
kubeVersion: ">=1.33.0-0"
