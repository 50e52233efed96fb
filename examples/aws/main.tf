# An EC2 instance in a private subnet, with no SSH key, no inbound rule and no bastion.
#
# NOT RUN ON A LIVE CLOUD. It has run with the real AWS provider, against the emulator moto.
#
#     lastrites terraform install
#     terraform init && terraform apply
#     lastrites rehearse "$(terraform output -raw node)"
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
  description = "Names the runbook and the security group. No other state in the namespace may have it: web-staging, say"
  type        = string
}

variable "ami" {
  description = "An x86_64 image with cloud-init, systemd, and curl or wget"
  type        = string
}

variable "subnet_id" {
  description = "A subnet with a route to the controller"
  type        = string
}

variable "vpc_id" {
  description = "The VPC of that subnet"
  type        = string
}

variable "controller_cidr" {
  description = "Where the controller is, such as 10.0.0.10/32"
  type        = string
}

resource "lastrites_runbook" "web" {
  name   = var.name
  script = file("${path.module}/../teardown.sh")
}

resource "lastrites_token" "web" {
  runbook = lastrites_runbook.web.name
}

resource "aws_security_group" "web" {
  name_prefix = "${var.name}-"
  vpc_id      = var.vpc_id
}

resource "aws_vpc_security_group_egress_rule" "controller" {
  security_group_id = aws_security_group.web.id
  cidr_ipv4         = var.controller_cidr
  ip_protocol       = "tcp"
  from_port         = 7422
  to_port           = 7422
}

resource "aws_instance" "web" {
  ami                    = var.ami
  instance_type          = "t3.micro"
  subnet_id              = var.subnet_id
  vpc_security_group_ids = [aws_security_group.web.id]
  user_data              = lastrites_token.web.cloud_init
}

resource "lastrites_guard" "web" {
  node = aws_instance.web.id
  # The agent needs this rule to reach the controller until the teardown has ended.
  depends_on = [aws_vpc_security_group_egress_rule.controller]
}

output "node" {
  value = lastrites_guard.web.node_id
}
