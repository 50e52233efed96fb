# An EC2 instance in a private subnet, with no SSH key, no inbound rule and no bastion.
#
# NOT RUN ON A LIVE CLOUD. Its attribute names were checked against the provider's documentation.
#
#     lastrites runbook set web ../teardown.sh
#     (umask 077; lastrites cloud-init --runbook web >user-data)
#     terraform init && terraform apply
#     lastrites node wait "$(terraform output -raw node)"
#     terraform destroy

terraform {
  required_version = ">= 1.4"
  required_providers {
    aws = { source = "hashicorp/aws" }
  }
}

# The region and the credentials come from the environment.
provider "aws" {}

variable "ami" {
  description = "An x86_64 image with cloud-init, systemd, and curl or wget"
  type        = string
}

variable "subnet_id" {
  description = "A subnet with a route to the controller"
  type        = string
}

variable "controller_cidr" {
  description = "Where the controller is, such as 10.0.0.10/32"
  type        = string
}

data "aws_subnet" "web" {
  id = var.subnet_id
}

resource "aws_security_group" "web" {
  name_prefix = "web-"
  vpc_id      = data.aws_subnet.web.vpc_id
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
  user_data              = sensitive(file("${path.module}/user-data"))

  lifecycle {
    # New user-data has a new token. That is no reason to stop and start a host that has joined.
    ignore_changes = [user_data]
  }
}

resource "terraform_data" "teardown" {
  triggers_replace = aws_instance.web.id
  # The agent's link needs this rule until the teardown is over.
  depends_on = [aws_vpc_security_group_egress_rule.controller]

  provisioner "local-exec" {
    when    = destroy
    command = "lastrites teardown ${self.triggers_replace}"
  }
}

output "node" {
  value = aws_instance.web.id
}
