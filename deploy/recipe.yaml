# Every location is one that all nodes can reach. Credentials come from the environment, never from this file.
bank: s3://my-bucket/bank
out: s3://my-bucket/runs

ingest:
  sources:
    - s3://my-bucket/corpus/
  languages: [en]

index:
  encoder: sentence-transformers/all-MiniLM-L6-v2  # Without GPUs: static

train:
  seeds: 3

tasks:
  sentiment:
    train: s3://my-bucket/tasks/sentiment/train.csv
    dev: s3://my-bucket/tasks/sentiment/dev.csv
    test: s3://my-bucket/tasks/sentiment/test.csv
