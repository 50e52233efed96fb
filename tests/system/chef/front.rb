# Gives goiardi what Chef Infra Server has and it lacks: the organisation "acme" in each path. It speaks
# TLS, lets Chef's own library judge each signature, and passes the request on under a new one.
#
# A file such as faults/DELETE-nodes holds the status to give instead, with any Retry-After, or "silence".
# LIST-nodes is for the GET of them all.
#
# usage: front.rb ADDRESS PORT GOIARDI_URL

require "webrick"
require "webrick/https"
require "mixlib/authentication/signatureverification"
require_relative "api"

address, port, goiardi = ARGV
$stdout.sync = true
Signed = Struct.new(:env, :method, :path, :raw_post, :params)

def genuine?(request, key_file)
  env = request.header.to_h { |name, values| ["HTTP_#{name.upcase.tr("-", "_")}", values.first] }
  signed = Signed.new(env, request.request_method, request.request_uri.path, request.body || "", {})
  key = OpenSSL::PKey::RSA.new(File.read(key_file)).public_key
  Mixlib::Authentication::SignatureVerification.new(signed).authenticate_request(key)
end

answer = lambda do |request, response|
  method, user = request.request_method, request["x-ops-userid"]
  organisation, path = request.request_uri.path.match(%r{\A/organizations/([^/]+)/(.*)})&.captures
  next [404, JSON.generate(error: ["organization '#{organisation}' does not exist."])] if organisation != "acme"

  verdict = genuine?(request, "#{user}.pem") ? "accepted" : "rejected"
  puts "#{verdict} #{method} /#{path}"
  next [401, JSON.generate(error: ["Invalid signature for user or client '#{user}'"])] if verdict == "rejected"

  fault = File.read("faults/#{path.include?("/") ? method : "LIST"}-#{path[/\w+/]}") rescue ""
  sleep if fault == "silence"
  status, retry_after = fault.split
  response["retry-after"] = retry_after if retry_after
  next [Integer(status), JSON.generate(error: ["a fault of the test"])] unless fault.empty?

  passed_on = Api.new(goiardi, user, "#{user}.pem").ask(method, path)
  [Integer(passed_on.code), passed_on.body]
end

servlet = Class.new(WEBrick::HTTPServlet::AbstractServlet) do
  define_method(:service) { |request, response| response.status, response.body = answer.call(request, response) }
end
server = WEBrick::HTTPServer.new(
  BindAddress: address, Port: Integer(port), ServerName: address, AccessLog: [], DoNotReverseLookup: true,
  SSLEnable: true,
  SSLCertificate: OpenSSL::X509::Certificate.new(File.read("front.crt")),
  SSLPrivateKey: OpenSSL::PKey.read(File.read("front.key")),
  StartCallback: -> { puts "listening" }
)
server.mount("/", servlet)
server.start
