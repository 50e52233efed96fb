


SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET client_encoding = 'SQL_ASCII';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;

SET default_tablespace = '';

SET default_table_access_method = heap;


CREATE TABLE public._sqlx_migrations (
    version bigint NOT NULL,
    description text NOT NULL,
    installed_on timestamp with time zone DEFAULT now() NOT NULL,
    success boolean NOT NULL,
    checksum bytea NOT NULL,
    execution_time bigint NOT NULL
);



CREATE TABLE public.api_keys (
    name text NOT NULL,
    hash bytea NOT NULL,
    role text NOT NULL,
    selector text NOT NULL,
    expires_at bigint,
    created_at bigint NOT NULL,
    created_by text NOT NULL,
    revoked_by text
);



CREATE TABLE public.audit (
    at bigint NOT NULL,
    id text NOT NULL,
    actor text NOT NULL,
    address text,
    node text,
    refused bigint NOT NULL,
    what text NOT NULL
);



CREATE TABLE public.controllers (
    id text NOT NULL,
    seat text NOT NULL,
    lease_until bigint NOT NULL
);



CREATE TABLE public.fleet (
    id text NOT NULL,
    ca_hash bytea NOT NULL,
    seal_hash bytea NOT NULL,
    host_keys text NOT NULL,
    restored_at bigint
);



CREATE TABLE public.ledgers (
    node text NOT NULL,
    version bigint NOT NULL,
    state text NOT NULL,
    teardown text,
    link text,
    link_controller text,
    link_changed_at bigint NOT NULL,
    redial_by bigint,
    due_at bigint,
    challenges bigint NOT NULL,
    answered bigint NOT NULL,
    changed_by text NOT NULL,
    record text NOT NULL
);



CREATE TABLE public.node_labels (
    node text NOT NULL,
    name text NOT NULL,
    value text NOT NULL
);



CREATE TABLE public.nodes (
    id text NOT NULL,
    public_key bytea NOT NULL,
    name text NOT NULL,
    instance_id text NOT NULL,
    cloud text NOT NULL,
    token text NOT NULL,
    joined_at bigint NOT NULL,
    runbook text NOT NULL,
    conflicts_with text,
    forgotten bigint NOT NULL,
    promoted text,
    bound_as text,
    host_resource text,
    changed_by text NOT NULL,
    agent_release text NOT NULL,
    host text NOT NULL,
    labels text NOT NULL,
    vars text NOT NULL
);



CREATE TABLE public.output (
    run text NOT NULL,
    seq bigint NOT NULL,
    attempt_run text NOT NULL,
    step text NOT NULL,
    attempt bigint NOT NULL,
    end_offset bigint NOT NULL,
    data bytea NOT NULL
);



CREATE TABLE public.runbook_versions (
    runbook text NOT NULL,
    version bigint NOT NULL,
    set_at bigint NOT NULL,
    set_by text NOT NULL,
    outline text NOT NULL,
    vars text NOT NULL,
    source text NOT NULL
);



CREATE TABLE public.runbooks (
    name text NOT NULL,
    version bigint NOT NULL,
    deleted_by text
);



CREATE TABLE public.runs (
    id text NOT NULL,
    node text NOT NULL,
    kind text NOT NULL,
    task_key text,
    runbook text NOT NULL,
    state text NOT NULL,
    is_open bigint NOT NULL,
    place text,
    created_at bigint NOT NULL,
    changed_at bigint NOT NULL,
    output_after bigint NOT NULL,
    record text NOT NULL
);



CREATE TABLE public.secrets (
    name text NOT NULL,
    sealed bytea NOT NULL,
    set_at bigint NOT NULL,
    set_by text NOT NULL
);



CREATE TABLE public.step_bodies (
    runbook text NOT NULL,
    version bigint NOT NULL,
    step text NOT NULL,
    body bytea NOT NULL
);



CREATE TABLE public.step_notes (
    run text NOT NULL,
    step text NOT NULL,
    note text NOT NULL
);



CREATE TABLE public.tokens (
    id text NOT NULL,
    hash bytea NOT NULL,
    runbook text NOT NULL,
    labels text NOT NULL,
    name_pattern text,
    uses bigint,
    used bigint NOT NULL,
    expires_at bigint,
    created_at bigint NOT NULL,
    created_by text NOT NULL,
    revoked_by text
);



COPY public._sqlx_migrations (version, description, installed_on, success, checksum, execution_time) FROM stdin;
1	initial	2026-12-26 07:50:31.512974+00	t	\\x9b52c818a6b5ccc5ec46bd978edaf658e1d5049f374167d9edd679399b570111388ff26b6435b3b1ae3c35c27dd211d5	34149103
\.



COPY public.api_keys (name, hash, role, selector, expires_at, created_at, created_by, revoked_by) FROM stdin;
admin	\\x23fdd1a519e1ba30e672ad5acba8b3de76db0704960b167d7a8f5965837b0eaa	admin	{}	\N	1798271431555	controller	\N
ci	\\xbd64a0585ecf4b8c04178a436cf7a82a2996ba930cfe651c0a976e51d3634ba4	viewer	{"role":"web"}	\N	1798271438848	key:admin	\N
\.



COPY public.audit (at, id, actor, address, node, refused, what) FROM stdin;
1798271431555	000000000000-e30dcd86bb0c50dc	controller	\N	\N	0	key admin was created as admin
1798271431608	000000000001-8de563afc1a78ee3	key:admin	127.0.0.1	\N	0	secret word was set
1798271431628	000000000002-e6e8a4f38964fc1d	key:admin	127.0.0.1	\N	0	runbook web was set to version 1
1798271431839	000000000003-83d33c1582ff5933	key:admin	127.0.0.1	\N	0	runbook free was set to version 1
1798271431845	000000000004-75dbda83711085a0	key:admin	127.0.0.1	\N	0	token-8f41be8410fe0665 was created for runbook web
1798271432038	000000000000-cf6d775748e5e98c	node-261d2715a7142b9f	127.0.0.1	node-261d2715a7142b9f	0	done (node-261d2715a7142b9f) joined with token-8f41be8410fe0665
1798271432121	000000000001-cfb785a2ec1541ec	node-913a107cf1354653	127.0.0.1	node-913a107cf1354653	0	midway (node-913a107cf1354653) joined with token-8f41be8410fe0665
1798271432188	000000000002-bfb705b57ce13bba	node-5286c72383bc6377	127.0.0.1	node-5286c72383bc6377	0	guarded (node-5286c72383bc6377) joined with token-8f41be8410fe0665
1798271432418	000000000003-6969e6750ee6a021	key:admin	127.0.0.1	node-5286c72383bc6377	0	guarded (node-5286c72383bc6377) was bound as i-guarded, with the resource vm-1
1798271432426	000000000004-eb4d35b6fefd0321	key:admin	127.0.0.1	node-5286c72383bc6377	0	guarded (node-5286c72383bc6377) was changed: var colour
1798271432451	000000000005-dd23c24af06fb9e5	key:admin	127.0.0.1	node-5286c72383bc6377	0	guarded (node-5286c72383bc6377) was bound as node-5286c72383bc6377
1798271432526	000000000006-45fd3a50555b926b	node-db8edb51b257af5a	127.0.0.1	node-db8edb51b257af5a	0	failed (node-db8edb51b257af5a) joined with token-8f41be8410fe0665
1798271432586	000000000007-e3d3d81ab02becac	node-2525a5c4092c6591	127.0.0.1	node-2525a5c4092c6591	0	unknown (node-2525a5c4092c6591) joined with token-8f41be8410fe0665
1798271432643	000000000008-a4427f94ec7429b1	node-5e555fe658777a0f	127.0.0.1	node-5e555fe658777a0f	0	interrupted (node-5e555fe658777a0f) joined with token-8f41be8410fe0665
1798271432700	000000000009-e9b94927f650101c	node-6dc3c67c0446b62a	127.0.0.1	node-6dc3c67c0446b62a	0	unreachable (node-6dc3c67c0446b62a) joined with token-8f41be8410fe0665
1798271432761	00000000000a-6063ee8f771e3dbe	node-f7c3f73ece6f1a9b	127.0.0.1	node-f7c3f73ece6f1a9b	0	waiting (node-f7c3f73ece6f1a9b) joined with token-8f41be8410fe0665
1798271432819	00000000000b-de36f59252a177d1	node-ae417d9cee3b293f	127.0.0.1	node-ae417d9cee3b293f	0	cancelled (node-ae417d9cee3b293f) joined with token-8f41be8410fe0665
1798271432863	00000000000c-79d4a99c9c18de24	key:admin	127.0.0.1	\N	0	runbook serial was set to version 1
1798271432889	00000000000d-ee8979748314c45f	key:admin	127.0.0.1	node-db8edb51b257af5a	0	failed (node-db8edb51b257af5a) was changed: runbook serial, var status
1798271432919	00000000000e-1d0a95fbad320928	key:admin	127.0.0.1	node-db8edb51b257af5a	0	teardown run-ea1710a754b62033 of failed (node-db8edb51b257af5a), runbook serial version 1, was asked for --skip hold
1798271433018	00000000000f-dacc508fb3c8e9fb	key:admin	127.0.0.1	node-2525a5c4092c6591	0	unknown (node-2525a5c4092c6591) was changed: var hold
1798271433042	000000000010-b8aca7172e26fea2	key:admin	127.0.0.1	node-2525a5c4092c6591	0	teardown run-8be87cb7ad8999ba of unknown (node-2525a5c4092c6591), runbook web version 1, was asked for
1798271433142	000000000011-37eb63e9de1f5ca5	key:admin	127.0.0.1	node-5e555fe658777a0f	0	interrupted (node-5e555fe658777a0f) was changed: var hold
1798271433179	000000000012-216a3136bf9a571b	key:admin	127.0.0.1	node-5e555fe658777a0f	0	teardown run-e321b1fd15469ea5 of interrupted (node-5e555fe658777a0f), runbook web version 1, was asked for
1798271433372	000000000013-a5637f80c067d7fb	key:admin	127.0.0.1	node-6dc3c67c0446b62a	0	teardown run-474be86585816812 of unreachable (node-6dc3c67c0446b62a), runbook web version 1, was asked for
1798271433400	000000000014-dff4f8e0d3c9cbb7	key:admin	127.0.0.1	node-f7c3f73ece6f1a9b	0	teardown run-87aff1c1cbe31ad8 of waiting (node-f7c3f73ece6f1a9b), runbook web version 1, was asked for
1798271433403	000000000015-d1957fb64a4b4e90	key:admin	127.0.0.1	node-ae417d9cee3b293f	0	teardown run-fdbfffd347ce39b9 of cancelled (node-ae417d9cee3b293f), runbook web version 1, was asked for
1798271433444	000000000016-9a503f5dc2abc4c3	key:admin	127.0.0.1	node-ae417d9cee3b293f	0	teardown run-fdbfffd347ce39b9 of cancelled (node-ae417d9cee3b293f), runbook web version 1, was told to cancel
1798271438514	000000000017-4fee59b55827af39	node-ead3b12a839b5db7	127.0.0.1	node-ead3b12a839b5db7	0	forgotten (node-ead3b12a839b5db7) joined with token-8f41be8410fe0665
1798271438560	000000000018-144262f0445003f9	key:admin	127.0.0.1	node-ead3b12a839b5db7	0	forgotten (node-ead3b12a839b5db7) was forgotten
1798271438600	000000000019-cf4114ebb2ae5220	node-3918b75b27f51e52	127.0.0.1	node-3918b75b27f51e52	0	failed (node-3918b75b27f51e52) joined with token-8f41be8410fe0665, in conflict with node-db8edb51b257af5a
1798271438651	00000000001a-2119295f2f24670b	key:admin	127.0.0.1	node-261d2715a7142b9f	0	rehearsal run-2319472a4b549a52 of done (node-261d2715a7142b9f), runbook web version 1, was asked for
1798271438745	00000000001b-b8e6f86ea19679b2	key:admin	127.0.0.1	node-261d2715a7142b9f	0	teardown run-5815221f47bde14b of done (node-261d2715a7142b9f), runbook web version 1, was asked for --reason replace
1798271438848	00000000001c-38e7304868ffe344	key:admin	127.0.0.1	\N	0	key ci was created as viewer role=web
1798271438868	00000000001d-bd3bb27a4f65e930	key:admin	127.0.0.1	\N	0	token-15a5860bab67ef9b was created for runbook web
1798271438888	00000000001e-77e9da7bcea5d9c3	key:admin	127.0.0.1	\N	0	token-15a5860bab67ef9b was revoked
1798271438915	00000000001f-c764d5e599696982	key:admin	127.0.0.1	node-913a107cf1354653	0	midway (node-913a107cf1354653) was changed: var hold
1798271438942	000000000020-bcc4cb3c5fc355cb	key:admin	127.0.0.1	node-913a107cf1354653	0	teardown run-e472a1e6026d7e60 of midway (node-913a107cf1354653), runbook web version 1, was asked for
1798271439057	000000000021-47781d8f2da3a6ee	key:admin	127.0.0.1	node-913a107cf1354653	0	task run-87f7c8ac2770f350 of midway (node-913a107cf1354653), runbook free version 1, was asked for
\.



COPY public.controllers (id, seat, lease_until) FROM stdin;
controller-ffd99e2265ecafda	00000000-0000-0000-0000-000000000001 65024 10027308	1798271467014
\.



COPY public.fleet (id, ca_hash, seal_hash, host_keys, restored_at) FROM stdin;
fleet-518c699886173b52	\\x6cff3900dae24f1154279d7bd1d624f5c498b88ed624d7de409b43236ce41468	\\x75877bb41d393b5fb8455ce60ecd8dda001d06316496b14dfa7f895656eeca4a	[[138,136,227,221,116,9,241,149,253,82,219,45,60,186,93,114,202,103,9,191,29,148,18,27,243,116,136,1,180,15,111,92]]	\N
\.



COPY public.ledgers (node, version, state, teardown, link, link_controller, link_changed_at, redial_by, due_at, challenges, answered, changed_by, record) FROM stdin;
node-5286c72383bc6377	1	in-service	\N	link-097ea46693d35297	controller-ffd99e2265ecafda	1798271432196	\N	\N	0	0	node-5286c72383bc6377	{"boot":"00000000-0000-0000-0000-000000000001","journal":"690f327b2632314a359a2f5c77ed0ae2","round":0}
node-ead3b12a839b5db7	2	in-service	\N	\N	\N	1798271438545	\N	\N	0	0	node-ead3b12a839b5db7	{"boot":"00000000-0000-0000-0000-000000000001","journal":"ad83098d0c8207b6f5b378d340ffe6f3","round":0}
node-6dc3c67c0446b62a	3	in-service	run-474be86585816812	\N	\N	1798271433303	\N	\N	0	0	key:admin	{"boot":"00000000-0000-0000-0000-000000000001","journal":"c82ca96faef77d026d5c00e42bef8bbb","round":0}
node-f7c3f73ece6f1a9b	3	tearing-down	run-87aff1c1cbe31ad8	\N	\N	1798271433319	\N	4954031433400	0	0	key:admin	{"boot":"00000000-0000-0000-0000-000000000001","journal":"c3233ba12b18dffa003adb438547aa4a","round":0}
node-ae417d9cee3b293f	4	in-service	run-fdbfffd347ce39b9	\N	\N	1798271433338	\N	\N	0	0	key:admin	{"boot":"00000000-0000-0000-0000-000000000001","journal":"2760242bb9e0ca6cc9c38c1f363c8763","round":0}
node-2525a5c4092c6591	8	tearing-down	run-8be87cb7ad8999ba	\N	\N	1798271433266	\N	\N	0	0	controller	{"boot":"00000000-0000-0000-0000-000000000001","journal":"1b9deef1e66a817c328889913e41ab3b","round":0}
node-3918b75b27f51e52	2	in-service	\N	\N	\N	1798271438633	\N	\N	0	0	node-3918b75b27f51e52	{"boot":"00000000-0000-0000-0000-000000000001","journal":"e84fcfb9759ae0f4b3a1438cf17f8e7e","round":0}
node-5e555fe658777a0f	11	tearing-down	run-e321b1fd15469ea5	\N	\N	1798271438637	\N	\N	0	0	node-5e555fe658777a0f	{"boot":"00000000-0000-0000-0000-000000000001","journal":"5c333a048b54cad8ce3a630dbe3ae6ad","round":0}
node-db8edb51b257af5a	8	tearing-down	run-ea1710a754b62033	\N	\N	1798271438638	\N	\N	0	0	node-db8edb51b257af5a	{"boot":"00000000-0000-0000-0000-000000000001","journal":"009efbbbf86a06f7acc046c404e02316","round":0}
node-261d2715a7142b9f	17	torn-down	run-5815221f47bde14b	link-e0e399378b486ec9	controller-ffd99e2265ecafda	1798271432056	\N	\N	0	0	node-261d2715a7142b9f	{"boot":"00000000-0000-0000-0000-000000000001","journal":"02ad3f9713c71292714defc8bb6d9602","round":0}
node-913a107cf1354653	7	tearing-down	run-e472a1e6026d7e60	link-f999822bff3e6848	controller-ffd99e2265ecafda	1798271432134	\N	1798272158979	0	0	key:admin	{"boot":"00000000-0000-0000-0000-000000000001","journal":"6730c468d4ba8d83799c2a30ff724582","round":0}
\.



COPY public.node_labels (node, name, value) FROM stdin;
node-261d2715a7142b9f	role	web
node-5286c72383bc6377	role	web
node-6dc3c67c0446b62a	role	web
node-f7c3f73ece6f1a9b	role	web
node-ae417d9cee3b293f	role	web
node-db8edb51b257af5a	role	web
node-2525a5c4092c6591	role	web
node-5e555fe658777a0f	role	web
node-ead3b12a839b5db7	role	web
node-3918b75b27f51e52	role	web
node-913a107cf1354653	role	web
\.



COPY public.nodes (id, public_key, name, instance_id, cloud, token, joined_at, runbook, conflicts_with, forgotten, promoted, bound_as, host_resource, changed_by, agent_release, host, labels, vars) FROM stdin;
node-261d2715a7142b9f	\\xca93ac1705187071d67b83c7ff0efe8108e8ec4530575d7726879333dbdabe7c	done	i-done		token-8f41be8410fe0665	1798271432038	web	\N	0	\N	\N	\N	node-261d2715a7142b9f	0.1.0	{"hostname":"sample","machine_id":"00000000000000000000000000000001","addresses":[],"macs":[]}	{"role":"web"}	{}
node-ead3b12a839b5db7	\\x297f8042c65209ea2835366e3d6c5694f1d8b33f027fce5b5ddaf30ef1dbf29b	forgotten	i-forgotten		token-8f41be8410fe0665	1798271438514	web	\N	1	\N	\N	\N	key:admin	0.1.0	{"hostname":"sample","machine_id":"00000000000000000000000000000001","addresses":[],"macs":[]}	{"role":"web"}	{}
node-5286c72383bc6377	\\xea4a6c63e29c520abef5507b132ec5f9954776aebebe7b92421eea691446d22c	guarded	i-guarded		token-8f41be8410fe0665	1798271432188	web	\N	0	\N	node-5286c72383bc6377	vm-1	key:admin	0.1.0	{"hostname":"sample","machine_id":"00000000000000000000000000000001","addresses":[],"macs":[]}	{"role":"web"}	{"colour":"blue"}
node-3918b75b27f51e52	\\xd5053e745820f28dc4ad05fbc6286e92c03a14c22297da7183587e23e72baa10	failed	i-failed		token-8f41be8410fe0665	1798271438600	web	node-db8edb51b257af5a	0	\N	\N	\N	node-3918b75b27f51e52	0.1.0	{"hostname":"sample","machine_id":"00000000000000000000000000000001","addresses":[],"macs":[]}	{"role":"web"}	{}
node-913a107cf1354653	\\x8a875fff1eb38451577acd5afee405456568dd7c89e090863a0557bc7af49f17	midway	i-midway		token-8f41be8410fe0665	1798271432121	web	\N	0	\N	\N	\N	key:admin	0.1.0	{"hostname":"sample","machine_id":"00000000000000000000000000000001","addresses":[],"macs":[]}	{"role":"web"}	{"hold":"yes"}
node-6dc3c67c0446b62a	\\xc836d0f349c7fde414c1afd4caa35fa23d54e539ad5919e8127d916da9f58f05	unreachable	i-unreachable		token-8f41be8410fe0665	1798271432700	web	\N	0	\N	\N	\N	node-6dc3c67c0446b62a	0.1.0	{"hostname":"sample","machine_id":"00000000000000000000000000000001","addresses":[],"macs":[]}	{"role":"web"}	{}
node-f7c3f73ece6f1a9b	\\x53a7f904bb9c8909ac0b8c3abc8335ddb1cbebbf738a1b598e89532f93edfe2b	waiting	i-waiting		token-8f41be8410fe0665	1798271432761	web	\N	0	\N	\N	\N	node-f7c3f73ece6f1a9b	0.1.0	{"hostname":"sample","machine_id":"00000000000000000000000000000001","addresses":[],"macs":[]}	{"role":"web"}	{}
node-ae417d9cee3b293f	\\xac7acca04863ae565ef5e93ec553e544e965adf35a0c48821088e46f5733c115	cancelled	i-cancelled		token-8f41be8410fe0665	1798271432819	web	\N	0	\N	\N	\N	node-ae417d9cee3b293f	0.1.0	{"hostname":"sample","machine_id":"00000000000000000000000000000001","addresses":[],"macs":[]}	{"role":"web"}	{}
node-db8edb51b257af5a	\\x7a623c05babe62c820483c5e64ef1c58d11fd7b87a724725db5fce13886d28e7	failed	i-failed		token-8f41be8410fe0665	1798271432526	serial	\N	0	\N	\N	\N	key:admin	0.1.0	{"hostname":"sample","machine_id":"00000000000000000000000000000001","addresses":[],"macs":[]}	{"role":"web"}	{"status":"3"}
node-2525a5c4092c6591	\\x3011b4a29dbea1c56ac8389bfaa681a91a07d042b53de21b66b4fe2003fccfe6	unknown	i-unknown		token-8f41be8410fe0665	1798271432586	web	\N	0	\N	\N	\N	key:admin	0.1.0	{"hostname":"sample","machine_id":"00000000000000000000000000000001","addresses":[],"macs":[]}	{"role":"web"}	{"hold":"yes"}
node-5e555fe658777a0f	\\xf58474094cea3392899338244fa0e28b38119ee912862bf5c2b6d0d13a77a149	interrupted	i-interrupted		token-8f41be8410fe0665	1798271432643	web	\N	0	\N	\N	\N	key:admin	0.1.0	{"hostname":"sample","machine_id":"00000000000000000000000000000001","addresses":[],"macs":[]}	{"role":"web"}	{"hold":"yes"}
\.



COPY public.output (run, seq, attempt_run, step, attempt, end_offset, data) FROM stdin;
run-ea1710a754b62033	1	run-ea1710a754b62033	first	1	6	\\x66697273740a
run-ea1710a754b62033	2	run-ea1710a754b62033	last	1	19	\\x74686520736563726574206973206f70656e0a
run-8be87cb7ad8999ba	1	run-8be87cb7ad8999ba	first	1	6	\\x66697273740a
run-8be87cb7ad8999ba	2	run-8be87cb7ad8999ba	hold	1	24	\\x68656c64206279203333313220756e64657220333330380a
run-e321b1fd15469ea5	1	run-e321b1fd15469ea5	first	1	6	\\x66697273740a
run-e321b1fd15469ea5	2	run-e321b1fd15469ea5	hold	1	24	\\x68656c64206279203333323520756e64657220333332310a
run-e321b1fd15469ea5	3	run-e321b1fd15469ea5	hold	1	33	\\x72656c65617365640a
run-5815221f47bde14b	1	run-5815221f47bde14b	first	1	6	\\x66697273740a
run-5815221f47bde14b	2	run-5815221f47bde14b	last	1	19	\\x74686520736563726574206973206f70656e0a
run-e472a1e6026d7e60	1	run-e472a1e6026d7e60	first	1	6	\\x66697273740a
run-e472a1e6026d7e60	2	run-e472a1e6026d7e60	hold	1	24	\\x68656c64206279203333383620756e64657220333338320a
\.



COPY public.runbook_versions (runbook, version, set_at, set_by, outline, vars, source) FROM stdin;
web	1	1798271431628	key:admin	{"max_parallel":null,"if_unreachable":"fail","on_shutdown":"node-steps","steps":[{"name":"first","on":"node","timeout_ms":600000,"retries":0,"repeatable":false,"on_failure":"stop","expect_disconnect":false,"secrets":[]},{"name":"hold","on":"node","timeout_ms":600000,"retries":0,"repeatable":false,"on_failure":"stop","expect_disconnect":false,"secrets":[]},{"name":"last","on":"node","timeout_ms":600000,"retries":0,"repeatable":false,"on_failure":"stop","expect_disconnect":false,"secrets":["word"]}]}	{"status":"0"}	{"format":"toml","text":"on_shutdown = \\"node-steps\\"\\nvars = { status = \\"0\\" }\\n\\n[[step]]\\nname = \\"first\\"\\nrun = \\"echo first\\"\\ncheck = \\"true\\"\\n\\n[[step]]\\nname = \\"hold\\"\\nrun = '''\\n[ -n \\"$LASTRITES_VAR_HOLD\\" ] || exit 0\\nsleep 300 &\\necho \\"held by $! under $PPID\\"\\nwait $! 2>/dev/null || echo released\\n'''\\n\\n[[step]]\\nname = \\"last\\"\\nsecrets = [\\"word\\"]\\nrun = '[ \\"$LASTRITES_SECRET_WORD\\" = sample ]; echo the secret is open; exit $LASTRITES_VAR_STATUS'\\n","files":{},"signatures":{}}
free	1	1798271431839	key:admin	{"max_parallel":null,"if_unreachable":"fail","on_shutdown":"off","steps":[{"name":"script","on":"node","timeout_ms":600000,"retries":0,"repeatable":false,"on_failure":"stop","expect_disconnect":false,"secrets":[]}]}	{}	{"format":"script","text":"echo freed","files":{},"signatures":{}}
serial	1	1798271432863	key:admin	{"max_parallel":1,"if_unreachable":"fail","on_shutdown":"node-steps","steps":[{"name":"first","on":"node","timeout_ms":600000,"retries":0,"repeatable":false,"on_failure":"stop","expect_disconnect":false,"secrets":[]},{"name":"hold","on":"node","timeout_ms":600000,"retries":0,"repeatable":false,"on_failure":"stop","expect_disconnect":false,"secrets":[]},{"name":"last","on":"node","timeout_ms":600000,"retries":0,"repeatable":false,"on_failure":"stop","expect_disconnect":false,"secrets":["word"]}]}	{"status":"0"}	{"format":"toml","text":"max_parallel = 1\\non_shutdown = \\"node-steps\\"\\nvars = { status = \\"0\\" }\\n\\n[[step]]\\nname = \\"first\\"\\nrun = \\"echo first\\"\\ncheck = \\"true\\"\\n\\n[[step]]\\nname = \\"hold\\"\\nrun = '''\\n[ -n \\"$LASTRITES_VAR_HOLD\\" ] || exit 0\\nsleep 300 &\\necho \\"held by $! under $PPID\\"\\nwait $! 2>/dev/null || echo released\\n'''\\n\\n[[step]]\\nname = \\"last\\"\\nsecrets = [\\"word\\"]\\nrun = '[ \\"$LASTRITES_SECRET_WORD\\" = sample ]; echo the secret is open; exit $LASTRITES_VAR_STATUS'\\n","files":{},"signatures":{}}
\.



COPY public.runbooks (name, version, deleted_by) FROM stdin;
web	1	\N
free	1	\N
serial	1	\N
\.



COPY public.runs (id, node, kind, task_key, runbook, state, is_open, place, created_at, changed_at, output_after, record) FROM stdin;
run-8be87cb7ad8999ba	node-2525a5c4092c6591	teardown	\N	web	unknown	1	\N	1798271433042	1798271438270	0	{"id":"run-8be87cb7ad8999ba","kind":{"teardown":{"round":0}},"plan":{"runbook":"web","version":1,"outline":{"max_parallel":null,"if_unreachable":"fail","on_shutdown":"node-steps","steps":[{"name":"first","on":"node","timeout_ms":600000,"retries":0,"repeatable":false,"on_failure":"stop","expect_disconnect":false,"secrets":[]},{"name":"hold","on":"node","timeout_ms":600000,"retries":0,"repeatable":false,"on_failure":"stop","expect_disconnect":false,"secrets":[]},{"name":"last","on":"node","timeout_ms":600000,"retries":0,"repeatable":false,"on_failure":"stop","expect_disconnect":false,"secrets":["word"]}]}},"reason":"unknown","state":{"stopped":{"unknown":{"step":"hold","absent":true}}},"pass":{"number":1,"turn":1,"wait_ms":0,"if_unreachable":"fail","resume":false,"may_repeat":[],"reached":true,"begun":true,"deadline":"2026-12-26T07:50:38.266Z","cancelled":false,"shutting_down":false,"is_the_nodes":false,"node_steps_only":false},"attempts":[{"id":{"run":"run-8be87cb7ad8999ba","step":"first","number":1},"pass":1,"site":{"node":"1b9deef1e66a817c328889913e41ab3b"},"phase":{"ended":{"exited":0}},"boot":"00000000-0000-0000-0000-000000000001","timeout_ms":600000,"expect_disconnect":false,"cancelled":false,"assume_at":null,"ordered_at":"2026-12-26T07:50:33.053Z","ended_at":"2026-12-26T07:50:33.084Z","vouched":null},{"id":{"run":"run-8be87cb7ad8999ba","step":"hold","number":1},"pass":1,"site":{"node":"1b9deef1e66a817c328889913e41ab3b"},"phase":"started","boot":"00000000-0000-0000-0000-000000000001","timeout_ms":600000,"expect_disconnect":false,"cancelled":false,"assume_at":null,"ordered_at":"2026-12-26T07:50:33.084Z","ended_at":null,"vouched":null}],"passed_over":{},"requests":["key-3ce1897f784a9580"],"has_place":false,"requested_by":"key:admin","created_at":"2026-12-26T07:50:33.042Z","ended_at":"2026-12-26T07:50:38.270Z"}
run-ea1710a754b62033	node-db8edb51b257af5a	teardown	\N	serial	failed	0	broken	1798271432919	1798271432991	0	{"id":"run-ea1710a754b62033","kind":{"teardown":{"round":0}},"plan":{"runbook":"serial","version":1,"outline":{"max_parallel":1,"if_unreachable":"fail","on_shutdown":"node-steps","steps":[{"name":"first","on":"node","timeout_ms":600000,"retries":0,"repeatable":false,"on_failure":"stop","expect_disconnect":false,"secrets":[]},{"name":"hold","on":"node","timeout_ms":600000,"retries":0,"repeatable":false,"on_failure":"stop","expect_disconnect":false,"secrets":[]},{"name":"last","on":"node","timeout_ms":600000,"retries":0,"repeatable":false,"on_failure":"stop","expect_disconnect":false,"secrets":["word"]}]}},"reason":"unknown","state":{"stopped":{"failed":{"step":"last","outcome":{"exited":3}}}},"pass":{"number":1,"turn":1,"wait_ms":120000,"if_unreachable":"fail","resume":false,"may_repeat":[],"reached":true,"begun":true,"deadline":null,"cancelled":false,"shutting_down":false,"is_the_nodes":false,"node_steps_only":false},"attempts":[{"id":{"run":"run-ea1710a754b62033","step":"first","number":1},"pass":1,"site":{"node":"009efbbbf86a06f7acc046c404e02316"},"phase":{"ended":{"exited":0}},"boot":"00000000-0000-0000-0000-000000000001","timeout_ms":600000,"expect_disconnect":false,"cancelled":false,"assume_at":null,"ordered_at":"2026-12-26T07:50:32.934Z","ended_at":"2026-12-26T07:50:32.963Z","vouched":null},{"id":{"run":"run-ea1710a754b62033","step":"last","number":1},"pass":1,"site":{"node":"009efbbbf86a06f7acc046c404e02316"},"phase":{"ended":{"exited":3}},"boot":"00000000-0000-0000-0000-000000000001","timeout_ms":600000,"expect_disconnect":false,"cancelled":false,"assume_at":null,"ordered_at":"2026-12-26T07:50:32.963Z","ended_at":"2026-12-26T07:50:32.991Z","vouched":null}],"passed_over":{"hold":"asked"},"requests":["key-43a2de60ceecff71"],"has_place":true,"requested_by":"key:admin","created_at":"2026-12-26T07:50:32.919Z","ended_at":"2026-12-26T07:50:32.991Z"}
run-2319472a4b549a52	node-261d2715a7142b9f	rehearsal	\N	web	succeeded	0	\N	1798271438651	1798271438716	0	{"id":"run-2319472a4b549a52","kind":{"rehearsal":{"obstacle":null}},"plan":{"runbook":"web","version":1,"outline":{"max_parallel":null,"if_unreachable":"fail","on_shutdown":"node-steps","steps":[{"name":"first","on":"node","timeout_ms":600000,"retries":0,"repeatable":true,"on_failure":"continue","expect_disconnect":false,"secrets":[]},{"name":"hold","on":"node","timeout_ms":600000,"retries":0,"repeatable":true,"on_failure":"continue","expect_disconnect":false,"secrets":[]},{"name":"last","on":"node","timeout_ms":600000,"retries":0,"repeatable":true,"on_failure":"continue","expect_disconnect":false,"secrets":["word"]}]}},"reason":"unknown","state":"succeeded","pass":{"number":1,"turn":1,"wait_ms":0,"if_unreachable":"fail","resume":false,"may_repeat":[],"reached":true,"begun":true,"deadline":null,"cancelled":false,"shutting_down":false,"is_the_nodes":false,"node_steps_only":false},"attempts":[{"id":{"run":"run-2319472a4b549a52","step":"first","number":1},"pass":1,"site":{"node":"02ad3f9713c71292714defc8bb6d9602"},"phase":{"ended":{"exited":0}},"boot":"00000000-0000-0000-0000-000000000001","timeout_ms":600000,"expect_disconnect":false,"cancelled":false,"assume_at":null,"ordered_at":"2026-12-26T07:50:38.658Z","ended_at":"2026-12-26T07:50:38.678Z","vouched":null},{"id":{"run":"run-2319472a4b549a52","step":"hold","number":1},"pass":1,"site":{"node":"02ad3f9713c71292714defc8bb6d9602"},"phase":{"ended":{"exited":0}},"boot":"00000000-0000-0000-0000-000000000001","timeout_ms":600000,"expect_disconnect":false,"cancelled":false,"assume_at":null,"ordered_at":"2026-12-26T07:50:38.678Z","ended_at":"2026-12-26T07:50:38.697Z","vouched":null},{"id":{"run":"run-2319472a4b549a52","step":"last","number":1},"pass":1,"site":{"node":"02ad3f9713c71292714defc8bb6d9602"},"phase":{"ended":{"exited":0}},"boot":"00000000-0000-0000-0000-000000000001","timeout_ms":600000,"expect_disconnect":false,"cancelled":false,"assume_at":null,"ordered_at":"2026-12-26T07:50:38.697Z","ended_at":"2026-12-26T07:50:38.716Z","vouched":null}],"passed_over":{},"requests":[],"has_place":false,"requested_by":"key:admin","created_at":"2026-12-26T07:50:38.651Z","ended_at":"2026-12-26T07:50:38.716Z"}
run-5815221f47bde14b	node-261d2715a7142b9f	teardown	\N	web	succeeded	0	\N	1798271438745	1798271438819	0	{"id":"run-5815221f47bde14b","kind":{"teardown":{"round":0}},"plan":{"runbook":"web","version":1,"outline":{"max_parallel":null,"if_unreachable":"fail","on_shutdown":"node-steps","steps":[{"name":"first","on":"node","timeout_ms":600000,"retries":0,"repeatable":false,"on_failure":"stop","expect_disconnect":false,"secrets":[]},{"name":"hold","on":"node","timeout_ms":600000,"retries":0,"repeatable":false,"on_failure":"stop","expect_disconnect":false,"secrets":[]},{"name":"last","on":"node","timeout_ms":600000,"retries":0,"repeatable":false,"on_failure":"stop","expect_disconnect":false,"secrets":["word"]}]}},"reason":"replace","state":"succeeded","pass":{"number":1,"turn":1,"wait_ms":120000,"if_unreachable":"fail","resume":false,"may_repeat":[],"reached":true,"begun":true,"deadline":null,"cancelled":false,"shutting_down":false,"is_the_nodes":false,"node_steps_only":false},"attempts":[{"id":{"run":"run-5815221f47bde14b","step":"first","number":1},"pass":1,"site":{"node":"02ad3f9713c71292714defc8bb6d9602"},"phase":{"ended":{"exited":0}},"boot":"00000000-0000-0000-0000-000000000001","timeout_ms":600000,"expect_disconnect":false,"cancelled":false,"assume_at":null,"ordered_at":"2026-12-26T07:50:38.753Z","ended_at":"2026-12-26T07:50:38.775Z","vouched":null},{"id":{"run":"run-5815221f47bde14b","step":"hold","number":1},"pass":1,"site":{"node":"02ad3f9713c71292714defc8bb6d9602"},"phase":{"ended":{"exited":0}},"boot":"00000000-0000-0000-0000-000000000001","timeout_ms":600000,"expect_disconnect":false,"cancelled":false,"assume_at":null,"ordered_at":"2026-12-26T07:50:38.775Z","ended_at":"2026-12-26T07:50:38.795Z","vouched":null},{"id":{"run":"run-5815221f47bde14b","step":"last","number":1},"pass":1,"site":{"node":"02ad3f9713c71292714defc8bb6d9602"},"phase":{"ended":{"exited":0}},"boot":"00000000-0000-0000-0000-000000000001","timeout_ms":600000,"expect_disconnect":false,"cancelled":false,"assume_at":null,"ordered_at":"2026-12-26T07:50:38.795Z","ended_at":"2026-12-26T07:50:38.819Z","vouched":null}],"passed_over":{},"requests":["key-4eb47eb75340e098"],"has_place":false,"requested_by":"key:admin","created_at":"2026-12-26T07:50:38.745Z","ended_at":"2026-12-26T07:50:38.819Z"}
run-474be86585816812	node-6dc3c67c0446b62a	teardown	\N	web	unreachable	0	\N	1798271433372	1798271433372	0	{"id":"run-474be86585816812","kind":{"teardown":{"round":0}},"plan":{"runbook":"web","version":1,"outline":{"max_parallel":null,"if_unreachable":"fail","on_shutdown":"node-steps","steps":[{"name":"first","on":"node","timeout_ms":600000,"retries":0,"repeatable":false,"on_failure":"stop","expect_disconnect":false,"secrets":[]},{"name":"hold","on":"node","timeout_ms":600000,"retries":0,"repeatable":false,"on_failure":"stop","expect_disconnect":false,"secrets":[]},{"name":"last","on":"node","timeout_ms":600000,"retries":0,"repeatable":false,"on_failure":"stop","expect_disconnect":false,"secrets":["word"]}]}},"reason":"unknown","state":{"stopped":"unreachable"},"pass":{"number":1,"turn":1,"wait_ms":0,"if_unreachable":"fail","resume":false,"may_repeat":[],"reached":false,"begun":false,"deadline":"2026-12-26T07:50:33.372Z","cancelled":false,"shutting_down":false,"is_the_nodes":false,"node_steps_only":false},"attempts":[],"passed_over":{},"requests":["key-325de4cb0df9af7a"],"has_place":false,"requested_by":"key:admin","created_at":"2026-12-26T07:50:33.372Z","ended_at":"2026-12-26T07:50:33.372Z"}
run-87aff1c1cbe31ad8	node-f7c3f73ece6f1a9b	teardown	\N	web	waiting	1	\N	1798271433400	1798271433400	0	{"id":"run-87aff1c1cbe31ad8","kind":{"teardown":{"round":0}},"plan":{"runbook":"web","version":1,"outline":{"max_parallel":null,"if_unreachable":"fail","on_shutdown":"node-steps","steps":[{"name":"first","on":"node","timeout_ms":600000,"retries":0,"repeatable":false,"on_failure":"stop","expect_disconnect":false,"secrets":[]},{"name":"hold","on":"node","timeout_ms":600000,"retries":0,"repeatable":false,"on_failure":"stop","expect_disconnect":false,"secrets":[]},{"name":"last","on":"node","timeout_ms":600000,"retries":0,"repeatable":false,"on_failure":"stop","expect_disconnect":false,"secrets":["word"]}]}},"reason":"unknown","state":{"active":"node"},"pass":{"number":1,"turn":1,"wait_ms":3155760000000,"if_unreachable":"fail","resume":false,"may_repeat":[],"reached":false,"begun":false,"deadline":"2126-12-27T07:50:33.400Z","cancelled":false,"shutting_down":false,"is_the_nodes":false,"node_steps_only":false},"attempts":[],"passed_over":{},"requests":["key-355575bcb235e85f"],"has_place":false,"requested_by":"key:admin","created_at":"2026-12-26T07:50:33.400Z","ended_at":null}
run-fdbfffd347ce39b9	node-ae417d9cee3b293f	teardown	\N	web	cancelled	0	\N	1798271433403	1798271433444	0	{"id":"run-fdbfffd347ce39b9","kind":{"teardown":{"round":0}},"plan":{"runbook":"web","version":1,"outline":{"max_parallel":null,"if_unreachable":"fail","on_shutdown":"node-steps","steps":[{"name":"first","on":"node","timeout_ms":600000,"retries":0,"repeatable":false,"on_failure":"stop","expect_disconnect":false,"secrets":[]},{"name":"hold","on":"node","timeout_ms":600000,"retries":0,"repeatable":false,"on_failure":"stop","expect_disconnect":false,"secrets":[]},{"name":"last","on":"node","timeout_ms":600000,"retries":0,"repeatable":false,"on_failure":"stop","expect_disconnect":false,"secrets":["word"]}]}},"reason":"unknown","state":{"stopped":"cancelled"},"pass":{"number":1,"turn":1,"wait_ms":3155760000000,"if_unreachable":"fail","resume":false,"may_repeat":[],"reached":false,"begun":false,"deadline":"2126-12-27T07:50:33.403Z","cancelled":true,"shutting_down":false,"is_the_nodes":false,"node_steps_only":false},"attempts":[],"passed_over":{},"requests":["key-f2249122a0675abf"],"has_place":false,"requested_by":"key:admin","created_at":"2026-12-26T07:50:33.403Z","ended_at":"2026-12-26T07:50:33.444Z"}
run-e321b1fd15469ea5	node-5e555fe658777a0f	teardown	\N	web	interrupted	0	\N	1798271433179	1798271438444	0	{"id":"run-e321b1fd15469ea5","kind":{"teardown":{"round":0}},"plan":{"runbook":"web","version":1,"outline":{"max_parallel":null,"if_unreachable":"fail","on_shutdown":"node-steps","steps":[{"name":"first","on":"node","timeout_ms":600000,"retries":0,"repeatable":false,"on_failure":"stop","expect_disconnect":false,"secrets":[]},{"name":"hold","on":"node","timeout_ms":600000,"retries":0,"repeatable":false,"on_failure":"stop","expect_disconnect":false,"secrets":[]},{"name":"last","on":"node","timeout_ms":600000,"retries":0,"repeatable":false,"on_failure":"stop","expect_disconnect":false,"secrets":["word"]}]}},"reason":"unknown","state":{"stopped":"interrupted"},"pass":{"number":1,"turn":1,"wait_ms":0,"if_unreachable":"fail","resume":false,"may_repeat":[],"reached":true,"begun":true,"deadline":"2026-12-26T07:50:38.288Z","cancelled":false,"shutting_down":false,"is_the_nodes":false,"node_steps_only":false},"attempts":[{"id":{"run":"run-e321b1fd15469ea5","step":"first","number":1},"pass":1,"site":{"node":"5c333a048b54cad8ce3a630dbe3ae6ad"},"phase":{"ended":{"exited":0}},"boot":"00000000-0000-0000-0000-000000000001","timeout_ms":600000,"expect_disconnect":false,"cancelled":false,"assume_at":null,"ordered_at":"2026-12-26T07:50:33.191Z","ended_at":"2026-12-26T07:50:33.221Z","vouched":null},{"id":{"run":"run-e321b1fd15469ea5","step":"hold","number":1},"pass":1,"site":{"node":"5c333a048b54cad8ce3a630dbe3ae6ad"},"phase":{"ended":{"exited":0}},"boot":"00000000-0000-0000-0000-000000000001","timeout_ms":600000,"expect_disconnect":false,"cancelled":false,"assume_at":null,"ordered_at":"2026-12-26T07:50:33.221Z","ended_at":"2026-12-26T07:50:38.444Z","vouched":null}],"passed_over":{},"requests":["key-0a2f6eb51931a73b"],"has_place":false,"requested_by":"key:admin","created_at":"2026-12-26T07:50:33.179Z","ended_at":"2026-12-26T07:50:38.292Z"}
run-e472a1e6026d7e60	node-913a107cf1354653	teardown	\N	web	running	1	\N	1798271438942	1798271438998	0	{"id":"run-e472a1e6026d7e60","kind":{"teardown":{"round":0}},"plan":{"runbook":"web","version":1,"outline":{"max_parallel":null,"if_unreachable":"fail","on_shutdown":"node-steps","steps":[{"name":"first","on":"node","timeout_ms":600000,"retries":0,"repeatable":false,"on_failure":"stop","expect_disconnect":false,"secrets":[]},{"name":"hold","on":"node","timeout_ms":600000,"retries":0,"repeatable":false,"on_failure":"stop","expect_disconnect":false,"secrets":[]},{"name":"last","on":"node","timeout_ms":600000,"retries":0,"repeatable":false,"on_failure":"stop","expect_disconnect":false,"secrets":["word"]}]}},"reason":"unknown","state":{"active":"step"},"pass":{"number":1,"turn":1,"wait_ms":3155760000000,"if_unreachable":"fail","resume":false,"may_repeat":[],"reached":true,"begun":true,"deadline":null,"cancelled":false,"shutting_down":false,"is_the_nodes":false,"node_steps_only":false},"attempts":[{"id":{"run":"run-e472a1e6026d7e60","step":"first","number":1},"pass":1,"site":{"node":"6730c468d4ba8d83799c2a30ff724582"},"phase":{"ended":{"exited":0}},"boot":"00000000-0000-0000-0000-000000000001","timeout_ms":600000,"expect_disconnect":false,"cancelled":false,"assume_at":null,"ordered_at":"2026-12-26T07:50:38.951Z","ended_at":"2026-12-26T07:50:38.979Z","vouched":null},{"id":{"run":"run-e472a1e6026d7e60","step":"hold","number":1},"pass":1,"site":{"node":"6730c468d4ba8d83799c2a30ff724582"},"phase":"started","boot":"00000000-0000-0000-0000-000000000001","timeout_ms":600000,"expect_disconnect":false,"cancelled":false,"assume_at":null,"ordered_at":"2026-12-26T07:50:38.979Z","ended_at":null,"vouched":null}],"passed_over":{},"requests":["key-17f07c1cc1b829bf"],"has_place":false,"requested_by":"key:admin","created_at":"2026-12-26T07:50:38.942Z","ended_at":null}
run-87f7c8ac2770f350	node-913a107cf1354653	task	later	free	queued	1	\N	1798271439057	1798271439057	0	{"id":"run-87f7c8ac2770f350","kind":{"task":{"key":"later","vars":{}}},"plan":{"runbook":"free","version":1,"outline":{"max_parallel":null,"if_unreachable":"fail","on_shutdown":"off","steps":[{"name":"script","on":"node","timeout_ms":600000,"retries":0,"repeatable":false,"on_failure":"stop","expect_disconnect":false,"secrets":[]}]}},"reason":"unknown","state":{"active":"turn"},"pass":{"number":1,"turn":2,"wait_ms":3155760000000,"if_unreachable":"fail","resume":false,"may_repeat":[],"reached":false,"begun":false,"deadline":null,"cancelled":false,"shutting_down":false,"is_the_nodes":false,"node_steps_only":false},"attempts":[],"passed_over":{},"requests":["key-bfc5067b8cc29f3f"],"has_place":false,"requested_by":"key:admin","created_at":"2026-12-26T07:50:39.057Z","ended_at":null}
\.



COPY public.secrets (name, sealed, set_at, set_by) FROM stdin;
word	\\x862542f107fbd88f925153a55a7ffa39bec8b37873bcb51806c56801f5dd735f7020	1798271431608	key:admin
\.



COPY public.step_bodies (runbook, version, step, body) FROM stdin;
web	1	first	\\x056669727374000a6563686f2066697273740104747275650000
web	1	hold	\\x04686f6c6400765b202d6e2022244c41535452495445535f5641525f484f4c4422205d207c7c206578697420300a736c6565702033303020260a6563686f202268656c6420627920242120756e646572202450504944220a7761697420242120323e2f6465762f6e756c6c207c7c206563686f2072656c65617365640a000000
web	1	last	\\x046c617374005a5b2022244c41535452495445535f5345435245545f574f524422203d2073616d706c65205d3b206563686f2074686520736563726574206973206f70656e3b206578697420244c41535452495445535f5641525f535441545553000000
free	1	script	\\x06736372697074000a6563686f206672656564000000
serial	1	first	\\x056669727374000a6563686f2066697273740104747275650000
serial	1	hold	\\x04686f6c6400765b202d6e2022244c41535452495445535f5641525f484f4c4422205d207c7c206578697420300a736c6565702033303020260a6563686f202268656c6420627920242120756e646572202450504944220a7761697420242120323e2f6465762f6e756c6c207c7c206563686f2072656c65617365640a000000
serial	1	last	\\x046c617374005a5b2022244c41535452495445535f5345435245545f574f524422203d2073616d706c65205d3b206563686f2074686520736563726574206973206f70656e3b206578697420244c41535452495445535f5641525f535441545553000000
\.



COPY public.step_notes (run, step, note) FROM stdin;
\.



COPY public.tokens (id, hash, runbook, labels, name_pattern, uses, used, expires_at, created_at, created_by, revoked_by) FROM stdin;
token-8f41be8410fe0665	\\x8c0cc17a04942cc4f8e0fe0b302606d3108860c126428ba2ceeb5f9ed41c2b05	web	{"role":"web"}	\N	\N	11	\N	1798271431845	key:admin	\N
token-15a5860bab67ef9b	\\xb1d85926864fece302b2c4bc4ea25d594c2ae045cdccd6e815d339c2b239a1a2	web	{}	\N	1	0	1798357838868	1798271438868	key:admin	key:admin
\.



ALTER TABLE ONLY public._sqlx_migrations
    ADD CONSTRAINT _sqlx_migrations_pkey PRIMARY KEY (version);



ALTER TABLE ONLY public.api_keys
    ADD CONSTRAINT api_keys_hash_key UNIQUE (hash);



ALTER TABLE ONLY public.api_keys
    ADD CONSTRAINT api_keys_pkey PRIMARY KEY (name);



ALTER TABLE ONLY public.audit
    ADD CONSTRAINT audit_pkey PRIMARY KEY (at, id);



ALTER TABLE ONLY public.controllers
    ADD CONSTRAINT controllers_pkey PRIMARY KEY (id);



ALTER TABLE ONLY public.fleet
    ADD CONSTRAINT fleet_pkey PRIMARY KEY (id);



ALTER TABLE ONLY public.ledgers
    ADD CONSTRAINT ledgers_pkey PRIMARY KEY (node);



ALTER TABLE ONLY public.node_labels
    ADD CONSTRAINT node_labels_pkey PRIMARY KEY (node, name);



ALTER TABLE ONLY public.nodes
    ADD CONSTRAINT nodes_pkey PRIMARY KEY (id);



ALTER TABLE ONLY public.nodes
    ADD CONSTRAINT nodes_public_key_key UNIQUE (public_key);



ALTER TABLE ONLY public.output
    ADD CONSTRAINT output_pkey PRIMARY KEY (run, seq);



ALTER TABLE ONLY public.runbook_versions
    ADD CONSTRAINT runbook_versions_pkey PRIMARY KEY (runbook, version);



ALTER TABLE ONLY public.runbooks
    ADD CONSTRAINT runbooks_pkey PRIMARY KEY (name);



ALTER TABLE ONLY public.runs
    ADD CONSTRAINT runs_pkey PRIMARY KEY (id);



ALTER TABLE ONLY public.secrets
    ADD CONSTRAINT secrets_pkey PRIMARY KEY (name);



ALTER TABLE ONLY public.step_bodies
    ADD CONSTRAINT step_bodies_pkey PRIMARY KEY (runbook, version, step);



ALTER TABLE ONLY public.step_notes
    ADD CONSTRAINT step_notes_pkey PRIMARY KEY (run, step);



ALTER TABLE ONLY public.tokens
    ADD CONSTRAINT tokens_pkey PRIMARY KEY (id);



CREATE INDEX audit_by_node ON public.audit USING btree (node, at, id) WHERE (node IS NOT NULL);



CREATE INDEX ledgers_by_controller ON public.ledgers USING btree (link_controller) WHERE (link_controller IS NOT NULL);



CREATE INDEX ledgers_by_due ON public.ledgers USING btree (due_at) WHERE (due_at IS NOT NULL);



CREATE INDEX nodes_by_age ON public.nodes USING btree (joined_at, id);



CREATE INDEX nodes_by_instance ON public.nodes USING btree (instance_id);



CREATE INDEX nodes_by_name ON public.nodes USING btree (name, joined_at);



CREATE INDEX nodes_by_runbook ON public.nodes USING btree (runbook);



CREATE INDEX nodes_in_conflict ON public.nodes USING btree (conflicts_with) WHERE (conflicts_with IS NOT NULL);



CREATE INDEX output_by_attempt ON public.output USING btree (run, attempt_run, step, attempt, end_offset);



CREATE INDEX runs_by_age ON public.runs USING btree (created_at, id);



CREATE UNIQUE INDEX runs_by_key ON public.runs USING btree (node, task_key) WHERE (task_key IS NOT NULL);



CREATE INDEX runs_by_node ON public.runs USING btree (node, created_at, id);



CREATE INDEX runs_by_place ON public.runs USING btree (runbook, place, created_at) WHERE (place IS NOT NULL);



CREATE INDEX runs_open ON public.runs USING btree (node) WHERE (is_open = 1);



CREATE INDEX tokens_by_age ON public.tokens USING btree (created_at, id);



ALTER TABLE ONLY public.ledgers
    ADD CONSTRAINT ledgers_node_fkey FOREIGN KEY (node) REFERENCES public.nodes(id);



ALTER TABLE ONLY public.node_labels
    ADD CONSTRAINT node_labels_node_fkey FOREIGN KEY (node) REFERENCES public.nodes(id);



ALTER TABLE ONLY public.nodes
    ADD CONSTRAINT nodes_conflicts_with_fkey FOREIGN KEY (conflicts_with) REFERENCES public.nodes(id) DEFERRABLE INITIALLY DEFERRED;



ALTER TABLE ONLY public.nodes
    ADD CONSTRAINT nodes_promoted_fkey FOREIGN KEY (promoted) REFERENCES public.nodes(id) DEFERRABLE INITIALLY DEFERRED;



ALTER TABLE ONLY public.nodes
    ADD CONSTRAINT nodes_runbook_fkey FOREIGN KEY (runbook) REFERENCES public.runbooks(name);



ALTER TABLE ONLY public.nodes
    ADD CONSTRAINT nodes_token_fkey FOREIGN KEY (token) REFERENCES public.tokens(id);



ALTER TABLE ONLY public.output
    ADD CONSTRAINT output_run_fkey FOREIGN KEY (run) REFERENCES public.runs(id);



ALTER TABLE ONLY public.runbook_versions
    ADD CONSTRAINT runbook_versions_runbook_fkey FOREIGN KEY (runbook) REFERENCES public.runbooks(name);



ALTER TABLE ONLY public.runs
    ADD CONSTRAINT runs_node_fkey FOREIGN KEY (node) REFERENCES public.nodes(id);



ALTER TABLE ONLY public.step_bodies
    ADD CONSTRAINT step_bodies_runbook_version_fkey FOREIGN KEY (runbook, version) REFERENCES public.runbook_versions(runbook, version);



ALTER TABLE ONLY public.step_notes
    ADD CONSTRAINT step_notes_run_fkey FOREIGN KEY (run) REFERENCES public.runs(id);



ALTER TABLE ONLY public.tokens
    ADD CONSTRAINT tokens_runbook_fkey FOREIGN KEY (runbook) REFERENCES public.runbooks(name);




