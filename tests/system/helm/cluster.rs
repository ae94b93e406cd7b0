//! A real Kubernetes API server. It has no nodes, so nothing that it accepts runs.

use crate::harness::tools::pipe;
use crate::harness::{Server, Signal, eventually, free_ports, unique};
use serde_json::{Value, json};
use std::fs;
use std::net::TcpStream;
use std::process::Command;
use tempfile::TempDir;

/// It enforces the restricted pod policy.
pub const NAMESPACE: &str = "restricted";

pub struct Cluster {
    _servers: [Server; 2],
    dir: TempDir,
}

impl Cluster {
    pub fn start() -> Self {
        let (dir, port, token) = (tempfile::tempdir().unwrap(), free_ports(3), unique());
        let start = |line: String, port: u16| {
            let mut words = line.split_whitespace();
            let mut command = Command::new(words.next().unwrap());
            let is_ready = || TcpStream::connect(("127.0.0.1", port)).is_ok();
            Server::start(command.args(words).current_dir(&dir), dir.path(), Signal::KILL, is_ready)
        };
        let [clients, peers] = [port + 1, port + 2].map(|port| format!("http://127.0.0.1:{port}"));
        let etcd = format!(
            "etcd --data-dir etcd --listen-client-urls {clients} --advertise-client-urls {clients}
            --listen-peer-urls {peers} --initial-advertise-peer-urls {peers} --initial-cluster default={peers}"
        );
        let etcd = start(etcd, port + 1);
        pipe(Command::new("openssl").args(["genrsa", "-out", "sa.key", "2048"]).current_dir(&dir), "").unwrap();
        fs::write(dir.path().join("tokens.csv"), format!("{token},admin,1,system:masters\n")).unwrap();
        let api = format!(
            "kube-apiserver --etcd-servers {clients} --bind-address 127.0.0.1 --advertise-address 127.0.0.1
            --endpoint-reconciler-type none --secure-port {port} --cert-dir . --token-auth-file tokens.csv
            --service-account-key-file sa.key --service-account-signing-key-file sa.key --service-account-issuer local
            --service-cluster-ip-range 10.0.0.0/24"
        );
        let api = start(api, port);
        let server = json!({"server": format!("https://127.0.0.1:{port}"), "certificate-authority": "apiserver.crt"});
        let config = json!({
            "clusters": [{"name": "it", "cluster": server}],
            "users": [{"name": "it", "user": {"token": token}}],
            "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it", "namespace": NAMESPACE}}],
            "current-context": "it",
        });
        fs::write(dir.path().join("config"), config.to_string()).unwrap();
        let cluster = Self { _servers: [api, etcd], dir };
        eventually("the API server", || cluster.kubectl("get --raw /readyz", "").ok());
        cluster.prepare();
        cluster
    }

    /// The Prometheus Operator's kinds are declared with no schema.
    fn prepare(&self) {
        let labels = ["enforce", "warn"].map(|mode| (format!("pod-security.kubernetes.io/{mode}"), "restricted"));
        let metadata = json!({"name": NAMESPACE, "labels": Value::from_iter(labels)});
        let mut objects = vec![json!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})];
        for kind in ["ServiceMonitor", "PrometheusRule"] {
            let (group, plural) = ("monitoring.coreos.com", kind.to_lowercase() + "s");
            let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
            objects.push(json!({
                "apiVersion": "apiextensions.k8s.io/v1",
                "kind": "CustomResourceDefinition",
                "metadata": {"name": format!("{plural}.{group}")},
                "spec": {
                    "group": group,
                    "scope": "Namespaced",
                    "names": {"kind": kind, "plural": plural},
                    "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}],
                },
            }));
        }
        self.kubectl("create -f -", &json!({"apiVersion": "v1", "kind": "List", "items": objects}).to_string())
            .unwrap();
        self.kubectl("wait --for condition=established crd --all", "").unwrap();
    }

    /// `kubectl` or `helm`, for this cluster and no other.
    pub fn client(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.env_clear().env("PATH", std::env::var_os("PATH").unwrap()).env("HOME", self.dir.path());
        command.env("KUBECONFIG", self.dir.path().join("config"));
        command
    }

    pub fn kubectl(&self, args: &str, input: &str) -> Result<String, String> {
        pipe(self.client("kubectl").args(args.split(' ')), input)
    }

    /// The objects as the server would store them. A pod template that breaks the policy only warns, so warnings fail.
    pub fn admit(&self, manifests: &str) -> Result<Vec<Value>, String> {
        let objects = self.kubectl("create --dry-run=server --warnings-as-errors -o json -f -", manifests)?;
        Ok(serde_json::Deserializer::from_str(&objects).into_iter().map(Result::unwrap).collect())
    }
}
