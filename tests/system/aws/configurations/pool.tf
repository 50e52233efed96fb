# Guarded instances that can be resized in place.

terraform {
  required_providers {
    aws       = { source = "hashicorp/aws" }
    lastrites = { source = "terraform.local/lastrites/lastrites" }
  }
}

variable "ami" {}
variable "subnet_id" {}

variable "size" {
  default = 3
}

variable "instance_type" {
  default = "t3.micro"
}

resource "lastrites_runbook" "web" {
  name = "web"
  toml = file("web.toml")
}

resource "lastrites_token" "web" {
  runbook = lastrites_runbook.web.name
}

resource "aws_instance" "web" {
  count         = var.size
  ami           = var.ami
  instance_type = var.instance_type
  subnet_id     = var.subnet_id
  user_data     = lastrites_token.web.cloud_init
}

resource "lastrites_guard" "web" {
  count = var.size
  node  = aws_instance.web[count.index].id
}

output "instances" {
  value = join(" ", aws_instance.web[*].id)
}
