# A host that is torn down only after its replacement has joined. Terraform creates the new host and its
# guard, runs the teardown, and then destroys the old host. If the new host never joins, the apply fails
# and the old host stays in service.
#
# NOT RUN ON A LIVE CLOUD. Its attribute names were checked against the provider's documentation.
#
#     lastrites terraform install
#     terraform init && terraform apply
#     terraform apply -replace=aws_instance.web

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
  description = "Names the runbook. No other state in the namespace may have it: web-staging, say"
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

resource "lastrites_runbook" "web" {
  name   = var.name
  script = file("${path.module}/../teardown.sh")
}

resource "lastrites_token" "web" {
  runbook = lastrites_runbook.web.name
}

resource "aws_instance" "web" {
  ami           = var.ami
  instance_type = "t3.micro"
  subnet_id     = var.subnet_id
  user_data     = lastrites_token.web.cloud_init

  lifecycle {
    create_before_destroy = true
  }
}

# Creating the guard waits for the agent, not for your service. The user data may still be running.
resource "lastrites_guard" "web" {
  node = aws_instance.web.id

  lifecycle {
    # If only the host had this setting, the teardown would run before the replacement exists.
    create_before_destroy = true
  }
}
