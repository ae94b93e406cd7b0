apiVersion: v2
name: derivant
description: A Kafka-compatible stream processor with lambdas in SQL, Python and TypeScript
version: 0.1.0
appVersion: 0.1.0
