# Spot workers under an on-demand head. Set REGISTRY and AMI_ID (each twice), the region and the two instance profiles, then:
#   ray up infra/aws-cluster.yaml
#   ray exec infra/aws-cluster.yaml 'oop run s3://INPUT_BUCKET/photos -o s3://OUTPUT_BUCKET/proposals --address auto'
#   ray down infra/aws-cluster.yaml
cluster_name: oop
max_workers: 16
idle_timeout_minutes: 2

provider:
  type: aws
  region: us-west-2 # the buckets' region
  availability_zone: us-west-2a,us-west-2b,us-west-2c
  cache_stopped_nodes: false

auth:
  ssh_user: ubuntu

docker:
  image: REGISTRY/oop:0.3.0
  container_name: oop
  pull_before_run: true
  run_options: [--ulimit nofile=65536:65536]

# These run on each machine before it pulls the image. This one is for Amazon ECR; a public image needs none.
initialization_commands:
  - aws ecr get-login-password --region us-west-2 | docker login --username AWS --password-stdin REGISTRY

# The machine image must have Docker and the AWS CLI. This prints the id of such an Ubuntu 22.04 in your region:
#   aws ssm get-parameter --region us-west-2 --query Parameter.Value --output text \
#     --name /aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-22.04/latest/ami-id
head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0} # it only drives
    node_config:
      ImageId: AMI_ID
      InstanceType: m7i.xlarge
      # The workers' policies, and the rights to start and stop workers and to pass them their role.
      IamInstanceProfile: {Name: oop-head}
      MetadataOptions: {HttpTokens: required}
  spot:
    min_workers: 0
    max_workers: 16
    resources: {}
    node_config:
      ImageId: AMI_ID
      InstanceType: c7i.4xlarge
      InstanceMarketOptions: {MarketType: spot}
      # s3-policy.json and AmazonEC2ContainerRegistryReadOnly.
      IamInstanceProfile: {Name: oop-worker}
      MetadataOptions: {HttpTokens: required}

# The image has everything.
setup_commands: []
head_setup_commands: []
worker_setup_commands: []

head_start_ray_commands:
  - ray stop
  - ray start --head --port=6379 --autoscaling-config=~/ray_bootstrap_config.yaml --disable-usage-stats
worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379 --disable-usage-stats
