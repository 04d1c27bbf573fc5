//! A tree of patterns, with all its edges in one table, so that a node costs a few dozen bytes.

use hashbrown::{Equivalent, HashMap};
use slab::Slab;
use smallvec::SmallVec;

pub(super) type NodeId = u32;

pub(super) const ROOT: NodeId = 0;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Edge {
    /// One level or word, equal to the label.
    Exact,
    /// One level or word that starts with the label.
    StartsWith,
    /// `>` or `#`. It has no label.
    Many,
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Key(NodeId, Edge, Box<str>);

#[derive(Hash)]
struct KeyRef<'a>(NodeId, Edge, &'a str);

impl Equivalent<Key> for KeyRef<'_> {
    fn equivalent(&self, key: &Key) -> bool {
        // Wildcards have no label, and with AVX-512 glibc's memcmp is very slow on an empty string's dangling pointer.
        let is_same_label = if self.2.is_empty() { key.2.is_empty() } else { self.2 == &*key.2 };
        self.0 == key.0 && self.1 == key.1 && is_same_label
    }
}

#[derive(Debug)]
struct TrieNode<T> {
    /// The number of children for each kind of edge, so that a walk looks up only the kinds that exist.
    children: [u32; 3],
    value: Option<T>,
}

impl<T> TrieNode<T> {
    const EMPTY: Self = Self { children: [0; 3], value: None };
}

#[derive(Debug)]
pub(super) struct Trie<T> {
    nodes: Slab<TrieNode<T>>,
    /// Clients choose the labels, so the hasher is seeded at random.
    edges: HashMap<Key, NodeId>,
}

impl<T> Default for Trie<T> {
    fn default() -> Self {
        Self { nodes: [(ROOT as usize, TrieNode::EMPTY)].into_iter().collect(), edges: HashMap::new() }
    }
}

impl<T: Default> Trie<T> {
    #[inline]
    pub(super) fn has_edges(&self, node: NodeId, edge: Edge) -> bool {
        self.nodes[node as usize].children[edge as usize] > 0
    }

    #[inline]
    pub(super) fn child(&self, node: NodeId, edge: Edge, label: &str) -> Option<NodeId> {
        if self.has_edges(node, edge) { self.edges.get(&KeyRef(node, edge, label)).copied() } else { None }
    }

    #[inline]
    pub(super) fn value(&self, node: NodeId) -> Option<&T> {
        self.nodes.get(node as usize)?.value.as_ref()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.edges.is_empty() && self.value(ROOT).is_none()
    }

    /// The value at the end of `path`, made if need be.
    pub(super) fn entry<'a>(&mut self, path: impl Iterator<Item = (Edge, &'a str)>) -> &mut T {
        let mut node = ROOT;
        for (edge, label) in path {
            node = self.child(node, edge, label).unwrap_or_else(|| {
                let child = self.nodes.insert(TrieNode::EMPTY) as NodeId;
                self.nodes[node as usize].children[edge as usize] += 1;
                self.edges.insert(Key(node, edge, label.into()), child);
                child
            });
        }
        self.nodes[node as usize].value.get_or_insert_default()
    }

    /// Lets `shrink` change the value at the end of `path`. If it reports the value empty, the value goes, with the
    /// nodes that led only to it.
    pub(super) fn shrink<'a>(
        &mut self,
        path: impl Iterator<Item = (Edge, &'a str)>,
        shrink: impl FnOnce(&mut T) -> bool,
    ) {
        let mut trail = SmallVec::<[KeyRef; 8]>::new();
        let mut node = ROOT;
        for (edge, label) in path {
            let Some(child) = self.child(node, edge, label) else { return };
            trail.push(KeyRef(node, edge, label));
            node = child;
        }
        self.nodes[node as usize].value.take_if(|value| shrink(value));
        while let TrieNode { children: [0, 0, 0], value: None } = self.nodes[node as usize]
            && let Some(key) = trail.pop()
        {
            self.nodes.remove(node as usize);
            self.edges.remove(&key);
            node = key.0;
            self.nodes[node as usize].children[key.1 as usize] -= 1;
        }
    }
}
