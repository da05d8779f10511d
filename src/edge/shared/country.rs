//! Where a visitor is, for rules and for reports alike.

use std::net::IpAddr;

use ipnet::IpNet;

use crate::clicks::{Countries, is_country};
use crate::config::CommonSettings;
use crate::http::{VisitorHeaders, client_address, is_trusted};
use crate::link::Cdn;

/// Finding a country neither blocks nor allocates: the whole GeoIP database is in memory.
pub struct CountryFinder {
    cdn: Option<Cdn>,
    trusted: Vec<IpNet>,
    geoip: Option<Countries>,
}

impl CountryFinder {
    pub fn new(settings: &CommonSettings) -> anyhow::Result<Self> {
        let geoip = settings.geoip.as_deref().map(Countries::open).transpose()?;
        Ok(Self { cdn: settings.cdn, trusted: settings.trusted_proxy.clone(), geoip })
    }

    /// What the configured CDN's header says. A CDN passes on whatever a visitor has put in other CDNs' headers.
    #[inline]
    pub fn claimed<'a>(cdn: Option<Cdn>, visitor: &VisitorHeaders<'a>) -> &'a [u8] {
        match cdn {
            None => &[],
            Some(Cdn::Cloudflare) => visitor.cloudflare_country,
            Some(Cdn::Cloudfront) => visitor.cloudfront_country,
            Some(Cdn::Fastly | Cdn::Generic) => visitor.country,
        }
    }

    /// `peer` is the client or the proxy that sent the request.
    pub fn of_request(&self, visitor: &VisitorHeaders, peer: Option<IpAddr>) -> Option<[u8; 2]> {
        self.find(Self::claimed(self.cdn, visitor), visitor.forwarded_for, peer?)
    }

    /// The `claimed` country if `peer` is trusted, and otherwise that of the client's address.
    pub fn find(&self, claimed: &[u8], forwarded_for: &[u8], peer: IpAddr) -> Option<[u8; 2]> {
        if is_country(claimed) && is_trusted(peer, &self.trusted) {
            return claimed.try_into().ok();
        }
        let geoip = self.geoip.as_ref()?;
        geoip.of(self.client(forwarded_for, peer))?.as_bytes().try_into().ok()
    }

    /// The visitor's own address, behind any trusted proxies.
    pub fn client(&self, forwarded_for: &[u8], peer: IpAddr) -> IpAddr {
        client_address(peer, [forwarded_for].into_iter(), &self.trusted)
    }
}
