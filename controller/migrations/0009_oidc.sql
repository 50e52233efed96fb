-- Set for a key that was exchanged for an ID token. `ledgers.record` may now also contain a node's last upgrade.
ALTER TABLE api_keys ADD COLUMN oidc_name TEXT; -- the table in the controller's config
ALTER TABLE api_keys ADD COLUMN oidc_rule TEXT; -- a hash of the rule that admitted the token
ALTER TABLE api_keys ADD COLUMN identity TEXT; -- the repository and the run
CREATE INDEX api_keys_from_oidc ON api_keys (expires_at) WHERE oidc_name IS NOT NULL;
