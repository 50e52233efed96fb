# A host that a destroy provisioner tears down. ../after/main.tf is the same host with a guard.
#
# NOT RUN ON A LIVE CLOUD. Its attribute names were checked against the provider's documentation.
#
#     lastrites runbook set NAME ../../teardown.sh
#     (umask 077; lastrites cloud-init --runbook NAME >user-data)
#     terraform init && terraform apply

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

resource "aws_instance" "web" {
  ami           = var.ami
  instance_type = "t3.micro"
  subnet_id     = var.subnet_id
  user_data     = sensitive(file("${path.module}/user-data"))

  lifecycle {
    # Regenerated user data contains a new join token. That change must not restart a host that has
    # joined.
    ignore_changes = [user_data]
  }
}

resource "terraform_data" "teardown" {
  triggers_replace = aws_instance.web.id

  provisioner "local-exec" {
    when    = destroy
    command = "lastrites teardown ${self.triggers_replace}"
  }
}
