# A volume that is unmounted before it is detached, whether or not its host is destroyed too. A busy
# volume stays attached. After the timeout, the apply fails and lists the processes that use the volume.
# This example does not format or mount the volume.
#
# NOT RUN ON A LIVE CLOUD. It has run with the real AWS provider, against the emulator moto.
#
#     lastrites terraform install
#     terraform init && terraform apply
#     terraform apply -replace=aws_volume_attachment.data   # unmount, detach; the host stays in service
#     terraform destroy                                     # teardown, unmount, detach, host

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
  description = "Names the runbooks. No other state in the namespace may have it: web-staging, say"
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

variable "availability_zone" {
  description = "The zone of that subnet"
  type        = string
}

variable "mount" {
  description = "Where the host mounts the volume"
  type        = string
  default     = "/data"
}

resource "lastrites_runbook" "web" {
  name   = var.name
  script = file("${path.module}/../teardown.sh")
}

resource "lastrites_token" "web" {
  runbook = lastrites_runbook.web.name
}

resource "lastrites_runbook" "unmount" {
  name = "${var.name}-unmount"
  toml = file("${path.module}/unmount.toml")
}

resource "aws_instance" "web" {
  ami           = var.ami
  instance_type = "t3.micro"
  subnet_id     = var.subnet_id
  user_data     = lastrites_token.web.cloud_init
}

resource "aws_ebs_volume" "data" {
  availability_zone = var.availability_zone
  size              = 10
}

resource "aws_volume_attachment" "data" {
  device_name = "/dev/sdf"
  instance_id = aws_instance.web.id
  volume_id   = aws_ebs_volume.data.id
}

resource "lastrites_hook" "data" {
  node    = aws_instance.web.id
  before  = aws_volume_attachment.data.id
  runbook = lastrites_runbook.unmount.name
  vars    = { mount = var.mount }
}

resource "lastrites_guard" "web" {
  node = aws_instance.web.id
  # The teardown must stop the services that use the volume before the hook unmounts it.
  depends_on = [lastrites_hook.data]
}
