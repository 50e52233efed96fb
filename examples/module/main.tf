# A host inside a module that you cannot edit. The host has no guard: the gate finds it in the plan, and
# tears it down before the apply. A plain `terraform destroy` would tear nothing down.
#
# NOT RUN ON A LIVE CLOUD. Its attribute names were checked against the provider's documentation.
#
#     lastrites terraform install
#     terraform init
#     lastrites terraform apply
#     lastrites terraform destroy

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
  description = "Names the runbook and the host. No other state in the namespace may have it: web-staging, say"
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

module "web" {
  source  = "terraform-aws-modules/ec2-instance/aws"
  version = "~> 6.0"

  name          = var.name
  ami           = var.ami
  instance_type = "t3.micro"
  subnet_id     = var.subnet_id
  user_data     = lastrites_token.web.cloud_init
}

# If the module outputs its host's id, add a guard next to it to cover plain `terraform` too:
#
#     resource "lastrites_guard" "web" {
#       node       = module.web.id
#       depends_on = [module.web]
#     }
