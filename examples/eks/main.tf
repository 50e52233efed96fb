# An EKS cluster, its network, and a managed node group whose nodes are drained before AWS or Terraform
# removes them. The controller is outside this VPC, and needs two connections: `aws` (see
# docs/how-to/groups.md), and `cluster` of the kind `kubernetes` (see docs/reference/built-ins.md).
#
# Once the cluster exists, give the controller access to it:
#
#     aws eks create-access-entry --cluster-name NAME --principal-arn CONTROLLER_ROLE --username lastrites
#     kubectl apply -f ../recipes/kubernetes-worker-rbac.yaml    # add the verb `delete` for pods
#     aws eks update-kubeconfig --name NAME --kubeconfig FILE    # for the connection `cluster`
#
# NOT RUN ON A LIVE CLOUD. It has run with the real AWS provider, against the emulator moto, and with
# other steps in the runbook.
#
#     lastrites terraform install
#     terraform init && terraform apply
#     lastrites group show "$(terraform output -raw group)"
#     terraform destroy

terraform {
  required_version = ">= 1.4"
  required_providers {
    aws       = { source = "hashicorp/aws" }
    lastrites = { source = "terraform.local/lastrites/lastrites" }
  }
}

# The region and the credentials come from the environment.
provider "aws" {}

# The provider reads the controller URL and the API key from LASTRITES_CONFIG, like the CLI.
provider "lastrites" {}

variable "name" {
  description = "Names the cluster and the runbook. No other state in the namespace may have it: shop-staging, say"
  type        = string
}

data "aws_availability_zones" "all" {
  state = "available"
}

# The network.

resource "aws_vpc" "main" {
  cidr_block           = "10.20.0.0/16"
  enable_dns_hostnames = true
}

resource "aws_subnet" "public" {
  vpc_id     = aws_vpc.main.id
  cidr_block = "10.20.255.0/24"
}

resource "aws_subnet" "private" {
  count             = 2
  vpc_id            = aws_vpc.main.id
  cidr_block        = cidrsubnet(aws_vpc.main.cidr_block, 4, count.index)
  availability_zone = data.aws_availability_zones.all.names[count.index]
}

resource "aws_internet_gateway" "main" {
  vpc_id = aws_vpc.main.id
}

resource "aws_route_table" "public" {
  vpc_id = aws_vpc.main.id

  route {
    cidr_block = "0.0.0.0/0"
    gateway_id = aws_internet_gateway.main.id
  }
}

resource "aws_route_table_association" "public" {
  subnet_id      = aws_subnet.public.id
  route_table_id = aws_route_table.public.id
}

resource "aws_eip" "nat" {
  domain = "vpc"
}

resource "aws_nat_gateway" "main" {
  allocation_id = aws_eip.nat.id
  subnet_id     = aws_subnet.public.id
  depends_on    = [aws_route_table_association.public]
}

resource "aws_route_table" "private" {
  vpc_id = aws_vpc.main.id

  route {
    cidr_block     = "0.0.0.0/0"
    nat_gateway_id = aws_nat_gateway.main.id
  }
}

resource "aws_route_table_association" "private" {
  count          = 2
  subnet_id      = aws_subnet.private[count.index].id
  route_table_id = aws_route_table.private.id
}

# The cluster.

resource "aws_iam_role" "of" {
  for_each    = { cluster = "eks.amazonaws.com", node = "ec2.amazonaws.com" }
  name_prefix = "${var.name}-${each.key}-"

  assume_role_policy = jsonencode({
    Version   = "2012-10-17"
    Statement = [{ Effect = "Allow", Action = "sts:AssumeRole", Principal = { Service = each.value } }]
  })
}

resource "aws_iam_role_policy_attachment" "all" {
  for_each = {
    AmazonEKSClusterPolicy             = "cluster"
    AmazonEKSWorkerNodePolicy          = "node"
    AmazonEKS_CNI_Policy               = "node"
    AmazonEC2ContainerRegistryReadOnly = "node"
  }
  role       = aws_iam_role.of[each.value].name
  policy_arn = "arn:aws:iam::aws:policy/${each.key}"
}

resource "aws_eks_cluster" "main" {
  name       = var.name
  role_arn   = aws_iam_role.of["cluster"].arn
  depends_on = [aws_iam_role_policy_attachment.all]

  access_config {
    authentication_mode                         = "API"
    bootstrap_cluster_creator_admin_permissions = true
  }

  vpc_config {
    subnet_ids = aws_subnet.private[*].id
  }
}

# The nodes.

resource "lastrites_runbook" "workers" {
  name = var.name
  toml = <<-EOT
    max_parallel = 2
    on_notice = "all"

    [[step]]
    name = "drain"
    uses = "kubernetes.drain"
    timeout = "15m"

    [step.with]
    connection = "cluster"
    delete_emptydir_data = true
    skip_wait_for_delete_timeout = "1m"
    # This is the only node group, so on a destroy CoreDNS's disruption budget can never be met.
    disable_eviction_on_destroy = true
  EOT
}

resource "lastrites_token" "workers" {
  runbook = lastrites_runbook.workers.name
  notices = "aws"
}

resource "aws_launch_template" "workers" {
  name_prefix = "${var.name}-"

  # EKS takes user data only as a MIME multipart, to which it adds its own parts.
  user_data = base64encode(join("\n", [
    "MIME-Version: 1.0",
    "Content-Type: multipart/mixed; boundary=\"part\"",
    "",
    "--part",
    "Content-Type: text/x-shellscript; charset=\"us-ascii\"",
    "",
    lastrites_token.workers.cloud_init,
    "--part--",
    "",
  ]))
}

resource "aws_eks_node_group" "workers" {
  cluster_name  = aws_eks_cluster.main.name
  node_role_arn = aws_iam_role.of["node"].arn
  subnet_ids    = aws_subnet.private[*].id

  # The nodes need these routes to reach the controller, so they must outlive the teardowns.
  depends_on = [aws_route_table_association.private]

  launch_template {
    id      = aws_launch_template.workers.id
    version = aws_launch_template.workers.latest_version
  }

  scaling_config {
    min_size     = 1
    desired_size = 3
    max_size     = 6
  }
}

resource "lastrites_group" "workers" {
  auto_scaling_group = aws_eks_node_group.workers.resources[0].autoscaling_groups[0].name
  aws_connection     = "aws"
}

output "group" {
  value = lastrites_group.workers.name
}
