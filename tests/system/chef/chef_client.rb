# A stand-in for chef-client, which Debian does not package. It registers and saves its node, as a Chef run does. $OHAI
# contains the Ohai data. If that is unset, the script stops where a failed first run would stop.

require "optparse"
require_relative "api"

options = { config: "/etc/chef/client.rb" }
OptionParser.new { |flags| flags.on("--config FILE").on("--json-attributes FILE") }.parse!(into: options)
config = File.read(options[:config]).scan(/^(\w+) '(.*)'$/).to_h
url, name = config.fetch_values("chef_server_url", "node_name")
key_file = config.fetch("client_key", "/etc/chef/client.pem")

unless File.exist?(key_file)
  validation_key = config.fetch("validation_key", "/etc/chef/validation.pem")
  validator = Api.new(url, config.fetch("validation_client_name"), validation_key)
  created = validator.request("POST", "clients", { name: name })
  # A validator may create a client, but may not replace an existing one.
  validator.request!("PUT", "clients/#{name}", { name: name, private_key: true }) if created.code == "409"
  File.write(key_file, JSON.parse(created.body).fetch("private_key"))
end

api = Api.new(url, name, key_file)
api.request!("POST", "nodes", { name: name }) if api.request("GET", "nodes/#{name}").code == "404"
exit unless ENV.key?("OHAI")

node = api.request!("GET", "nodes/#{name}").merge("automatic" => JSON.parse(ENV["OHAI"]))
node["run_list"] = JSON.parse(File.read(options[:"json-attributes"])).fetch("run_list") if options[:"json-attributes"]
api.request!("PUT", "nodes/#{name}", node)
