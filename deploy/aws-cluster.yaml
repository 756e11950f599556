# An autoscaling cluster of EC2 machines, for `ray up`. See docs/deploying.md.
cluster_name: sentbank
auth_mode: token  # `ray up` copies your ~/.ray/auth_token to the nodes, and makes one if there is none.
max_workers: 24
idle_timeout_minutes: 5

provider:
  type: aws
  region: us-east-1
  cache_stopped_nodes: false
auth:
  ssh_user: ubuntu

# The instance's role gives the registry's password, which passes through a pipe.
initialization_commands:
  - >-
    aws ecr get-login-password --region us-east-1 |
    docker login --username AWS --password-stdin registry.example.com
docker:
  image: registry.example.com/sentbank:0.1.0
  container_name: sentbank
  run_options: ["--ulimit=nofile=65536:65536"]
  head_run_options:  # Keep this in step with available_node_types.
    - --env='SENTBANK_NODE_GROUPS=[{"nodes":16,"cpus":16},{"nodes":8,"cpus":16,"gpus":1}]'

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}
    node_config:
      InstanceType: m7i.xlarge
      IamInstanceProfile: {Name: sentbank-head}
      # Ubuntu with Docker and NVIDIA's driver. The one in Ray's own default image is too old for torch.
      ImageId: &image resolve:ssm:/aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-24.04/latest/ami-id
      BlockDeviceMappings: &disk [{DeviceName: /dev/sda1, Ebs: {VolumeSize: 200, VolumeType: gp3}}]
  cpu:
    min_workers: 0
    max_workers: 16
    resources: {CPU: 16}
    node_config:
      InstanceType: m7i.4xlarge
      IamInstanceProfile: {Name: sentbank-worker}
      ImageId: *image
      BlockDeviceMappings: *disk
  gpu-spot:
    min_workers: 0
    max_workers: 8
    resources: {CPU: 16, GPU: 1}
    docker: {worker_run_options: ["--gpus=all"]}
    node_config:
      InstanceType: g6.4xlarge
      InstanceMarketOptions: {MarketType: spot}
      IamInstanceProfile: {Name: sentbank-worker}
      ImageId: *image
      BlockDeviceMappings: *disk

# The image has everything. Without these two, Ray would run its own pip commands.
setup_commands: []
head_setup_commands: []

# The launcher exports OMP_NUM_THREADS=1, which the driver and every actor would inherit.
head_start_ray_commands:
  - ray stop
  - >-
    OMP_NUM_THREADS=4 ray start --head --port=6379 --dashboard-host=127.0.0.1 --disable-usage-stats
    --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - env -u OMP_NUM_THREADS ray start --address=$RAY_HEAD_IP:6379
