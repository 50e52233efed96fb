# A guarded instance that is the AWS provider's only resource.

terraform {
  required_providers {
    aws       = { source = "hashicorp/aws" }
    lastrites = { source = "terraform.local/lastrites/lastrites" }
  }
}

variable "ami" {}
variable "subnet_id" {}

variable "skip" {
  default = false
}

provider "lastrites" {
  if_unreachable = var.skip ? "skip" : null
}

resource "lastrites_runbook" "web" {
  name = "web"
  toml = file("web.toml")
}

resource "lastrites_token" "web" {
  runbook = lastrites_runbook.web.name
}

resource "aws_instance" "web" {
  ami           = var.ami
  instance_type = "t3.micro"
  subnet_id     = var.subnet_id
  user_data     = lastrites_token.web.cloud_init
}

resource "lastrites_guard" "web" {
  node = aws_instance.web.id
}

output "instance" {
  value = aws_instance.web.id
}
