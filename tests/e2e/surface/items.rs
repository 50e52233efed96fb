//! The crates' `pub` items, and the keys of a runbook. By the lint `unreachable_pub`, each that says
//! `pub` can be named from outside.

use std::fs;

use lastrites_tests::project_files;
use quote::{ToTokens, quote};
use syn::{Fields, ImplItem, Item, Visibility};

use super::{CRATES, lines};

fn is_public(visibility: &Visibility) -> bool {
    matches!(visibility, Visibility::Public(_))
}

fn fields(fields: &Fields, all: bool) -> impl ToTokens {
    let shown = fields.iter().filter(|field| all || is_public(&field.vis));
    let shown = shown.map(|syn::Field { ident, colon_token, ty, .. }| quote!(#ident #colon_token #ty));
    if fields.is_empty() { quote!() } else { quote!({ #(#shown),* }) }
}

fn signatures(item: &Item) -> Vec<String> {
    let tokens = match item {
        Item::Fn(syn::ItemFn { vis, sig, .. }) if is_public(vis) => quote!(#sig),
        Item::Const(syn::ItemConst { vis, ident, ty, .. }) if is_public(vis) => quote!(const #ident: #ty),
        Item::Const(syn::ItemConst { ident, expr, .. }) if ident.to_string().ends_with("_KEYS") => {
            quote!(#ident = #expr)
        }
        Item::Type(syn::ItemType { vis, ident, ty, .. }) if is_public(vis) => quote!(type #ident = #ty),
        Item::Mod(syn::ItemMod { vis, ident, .. }) if is_public(vis) => quote!(mod #ident),
        Item::Use(syn::ItemUse { vis, tree, .. }) if is_public(vis) => quote!(use #tree),
        Item::Trait(item) if is_public(&item.vis) => quote!(#item),
        Item::Struct(syn::ItemStruct { vis, ident, generics, fields: own, .. }) if is_public(vis) => {
            let own = fields(own, false);
            quote!(struct #ident #generics #own)
        }
        Item::Enum(syn::ItemEnum { vis, ident, generics, variants, .. }) if is_public(vis) => {
            let (names, own): (Vec<_>, Vec<_>) =
                variants.iter().map(|it| (&it.ident, fields(&it.fields, true))).unzip();
            quote!(enum #ident #generics { #(#names #own),* })
        }
        // These declare public types.
        Item::Macro(syn::ItemMacro { ident: None, mac, .. }) => quote!(#mac),
        Item::Impl(syn::ItemImpl { self_ty, items, .. }) => {
            let public = items.iter().filter_map(|item| match item {
                ImplItem::Fn(syn::ImplItemFn { vis, sig, .. }) if is_public(vis) => Some(quote!(impl #self_ty: #sig)),
                ImplItem::Const(syn::ImplItemConst { vis, ident, ty, .. }) if is_public(vis) => {
                    Some(quote!(impl #self_ty: const #ident: #ty))
                }
                _ => None,
            });
            return public.map(|tokens| tokens.to_string()).collect();
        }
        _ => return Vec::new(),
    };
    vec![tokens.to_string()]
}

/// Spaced more as people write it.
fn tidy(signature: String) -> String {
    let spacing = [(" :: ", "::"), (" :", ":"), (" ,", ","), (" < ", "<"), (" >", ">"), ("& ", "&"), (" (", "(")];
    spacing.into_iter().fold(signature, |text, (from, to)| text.replace(from, to))
}

#[test]
fn items() {
    let of_crate = |name: &&str| {
        let sources =
            project_files(format!("{name}/src"), "rs").into_iter().map(|file| fs::read_to_string(file).unwrap());
        // A macro's arguments keep their comments.
        let code =
            sources.map(|text| lines(text.lines().filter(|it| !it.trim().starts_with("///")).map(str::to_owned)));
        let items = code.flat_map(|code| syn::parse_file(&code).unwrap().items);
        let mut found: Vec<_> = items.flat_map(|item| signatures(&item)).map(tidy).collect();
        found.retain(|line| !line.starts_with("proptest"));
        found.sort();
        format!("# {name}\n{}\n", lines(found))
    };
    insta::assert_snapshot!(lines(CRATES.iter().map(of_crate)));
}
